//! Cutting text at its `---` lines before parsing, as kubectl does. An error then spoils one section only.

#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub text: &'a str,
    pub lines_above: usize,
}

impl Section<'_> {
    /// Whether the section holds a line. `line` counts from the top of the file.
    pub fn contains_line(&self, line: u32) -> bool {
        let first = self.lines_above + 1;
        (first..first + self.text.lines().count()).contains(&(line as usize))
    }

    /// The first line with content, counted from 1, within the section.
    pub fn first_content_line(&self) -> usize {
        self.text.lines().take_while(|line| is_blank(line)).count() + 1
    }
}

pub fn sections(text: &str) -> impl Iterator<Item = Section<'_>> {
    let mut rest = text;
    let mut lines = 0;
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let whole = rest;
        let lines_above = lines;
        // A directive belongs to the document after the separator.
        let mut directive = false;
        let mut content = false;
        for line in whole.split_inclusive('\n') {
            let length = whole.len() - rest.len();
            rest = &rest[line.len()..];
            lines += 1;
            if is_separator(line) && (content || !directive) {
                return Some(Section {
                    text: &whole[..length],
                    lines_above,
                });
            }
            if !content {
                directive |= line.starts_with('%');
                content = !line.starts_with('%') && !is_blank(line);
            }
        }
        Some(Section {
            text: whole,
            lines_above,
        })
    })
}

fn is_separator(line: &str) -> bool {
    // Joining files with `cat` leaves their byte-order marks in.
    let line = line.strip_prefix('\u{feff}').unwrap_or(line);
    line.starts_with("---") && is_blank(line.trim_start_matches('-'))
}

fn is_blank(line: &str) -> bool {
    line.trim_start()
        .chars()
        .next()
        .is_none_or(|first| first == '#')
}
