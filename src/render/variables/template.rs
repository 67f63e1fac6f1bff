//! A text, taken apart into what stands as it is and its references to variables.

use super::edit::Edit;

/// How deep references may lie in each other's arguments.
const MOST_NESTED: usize = 8;

/// Which reading of `$` a stack has chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Syntax {
    /// Only `$${` is an escape, so a shell's `$$` stays.
    #[default]
    Own,
    /// Every `$$` is one `$`, and `:+` and `:?` give a fallback.
    Flux,
}

pub enum Piece<'a> {
    Text(&'a str),
    Reference(Reference<'a>),
}

/// One `${…}`.
pub struct Reference<'a> {
    pub written: &'a str,
    /// Where it starts, in bytes from the start of the whole text.
    pub offset: usize,
    pub name: &'a str,
    pub edit: Edit,
    pub arguments: Vec<Vec<Piece<'a>>>,
}

/// A `${` that starts no reference.
#[derive(Debug)]
pub struct Malformed {
    pub offset: usize,
}

pub fn pieces(text: &str, syntax: Syntax) -> Result<Vec<Piece<'_>>, Malformed> {
    let mut parser = Parser::new(text, syntax);
    let escapes: &[&str] = match syntax {
        Syntax::Own => &["$${"],
        Syntax::Flux => &["$$"],
    };
    parser.pieces_until(&[], escapes)
}

impl<'a> Reference<'a> {
    /// The reference with which the text starts.
    pub fn at_start_of(text: &'a str, syntax: Syntax) -> Option<Self> {
        Parser::new(text, syntax).reference().ok()
    }

    /// This reference, and those in its arguments.
    pub fn with_nested(&self) -> Vec<&Self> {
        let nested = self.arguments.iter().flatten().filter_map(Piece::reference);
        let nested = nested.flat_map(Self::with_nested);
        [self].into_iter().chain(nested).collect()
    }
}

impl<'a> Piece<'a> {
    pub fn reference(&self) -> Option<&Reference<'a>> {
        match self {
            Self::Text(_) => None,
            Self::Reference(reference) => Some(reference),
        }
    }
}

/// The name with which the text starts.
pub fn name_at_start_of(text: &str) -> &str {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_');
    &text[..end.unwrap_or(text.len())]
}

struct Parser<'a> {
    text: &'a str,
    offset: usize,
    depth: usize,
    syntax: Syntax,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, syntax: Syntax) -> Self {
        Self {
            text,
            offset: 0,
            depth: 0,
            syntax,
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.offset..]
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken = &self.rest()[..length];
        self.offset += length;
        taken
    }

    fn skip(&mut self, word: &str) -> bool {
        let is_next = self.rest().starts_with(word);
        if is_next {
            self.offset += word.len();
        }
        is_next
    }

    /// Reads up to one of `ends`, or to the end of the text. An escape stands for itself without its first character.
    fn pieces_until(
        &mut self,
        ends: &[char],
        escapes: &[&str],
    ) -> Result<Vec<Piece<'a>>, Malformed> {
        let mut pieces = Vec::new();
        while !self.rest().is_empty() && !self.rest().starts_with(ends) {
            let rest = self.rest();
            let piece = if let Some(escape) = escapes.iter().find(|it| rest.starts_with(**it)) {
                Piece::Text(&self.take(escape.len())[1..])
            } else if rest.starts_with("${") {
                Piece::Reference(self.reference()?)
            } else {
                let may_be_special = |c: char| c == '$' || c == '\\' || ends.contains(&c);
                let next = rest
                    .char_indices()
                    .skip(1)
                    .find(|(_, c)| may_be_special(*c));
                Piece::Text(self.take(next.map_or(rest.len(), |(at, _)| at)))
            };
            pieces.push(piece);
        }
        Ok(pieces)
    }

    fn reference(&mut self) -> Result<Reference<'a>, Malformed> {
        let offset = self.offset;
        if !self.skip("${") || self.depth == MOST_NESTED {
            return Err(Malformed { offset });
        }
        let wants_length = self.skip("#");
        let name = self.take(name_at_start_of(self.rest()).len());
        let edit = if wants_length {
            Edit::Length
        } else {
            self.operator().ok_or(Malformed { offset })?
        };
        self.depth += 1;
        let arguments = self.arguments(edit)?;
        self.depth -= 1;
        if name.is_empty() || !self.skip("}") {
            return Err(Malformed { offset });
        }
        Ok(Reference {
            written: &self.text[offset..self.offset],
            offset,
            name,
            edit,
            arguments,
        })
    }

    fn operator(&mut self) -> Option<Edit> {
        // A shell reads these two otherwise, so they are taken only where Flux's reading was asked for.
        if self.skip(":+") || self.skip(":?") {
            return (self.syntax == Syntax::Flux).then_some(Edit::Fallback);
        }
        let found = Edit::OPERATORS.iter().find(|(word, _)| self.skip(word));
        Some(found.map_or(Edit::None, |(_, edit)| *edit))
    }

    fn arguments(&mut self, edit: Edit) -> Result<Vec<Vec<Piece<'a>>>, Malformed> {
        let (separator, escapes): (Option<char>, &[&str]) = match edit {
            Edit::None | Edit::Length | Edit::Case { .. } => return Ok(Vec::new()),
            Edit::Fallback | Edit::Trim { .. } => (None, &[]),
            Edit::Slice => (Some(':'), &[]),
            Edit::Replace(_) => (Some('/'), &["$$", r"\/", r"\\"]),
        };
        let mut arguments = vec![self.pieces_until(&['}', separator.unwrap_or('}')], escapes)?];
        if let Some(separator) = separator {
            self.take(self.rest().len() - self.rest().trim_start_matches(separator).len());
            let second = self.pieces_until(&['}'], escapes)?;
            arguments.extend(Some(second).filter(|pieces| !pieces.is_empty()));
        }
        Ok(arguments)
    }
}
