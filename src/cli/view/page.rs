//! Layout: tables, labelled paragraphs that wrap, and times as ages. All text is escaped on the way in.

use crate::cli::output::{Screen, Tone, escape, width};
use crate::status::Timestamp;

pub type Cell = (Tone, String);

/// How much of each list a page shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    OneScreen,
    Everything,
}

pub struct Page {
    screen: Screen,
    now: Timestamp,
    extent: Extent,
    text: String,
}

/// The room for a paragraph's label.
const MARGIN: usize = 10;
/// The lines of the smallest common terminal, less the line of the prompt.
const SCREEN_LINES: usize = 23;

impl Page {
    pub fn new(screen: Screen, now: Timestamp, extent: Extent) -> Self {
        Self {
            screen,
            now,
            extent,
            text: String::new(),
        }
    }

    pub fn for_stdout(extent: Extent) -> Self {
        Self::new(Screen::stdout(), Timestamp::now(), extent)
    }

    pub fn shows_everything(&self) -> bool {
        self.extent == Extent::Everything
    }

    /// How many more lines fit before the first scrolls off a small screen.
    pub fn lines_left(&self) -> usize {
        match self.extent {
            Extent::OneScreen => SCREEN_LINES.saturating_sub(self.text.lines().count()),
            Extent::Everything => usize::MAX,
        }
    }

    /// Keeps what `write` adds only if `spare` lines are left after it, and says whether it did.
    pub fn if_it_fits(&mut self, spare: usize, write: impl FnOnce(&mut Self)) -> bool {
        let length = self.text.len();
        write(self);
        let fits = self.shows_everything() || self.text.lines().count() + spare <= SCREEN_LINES;
        if !fits {
            self.text.truncate(length);
        }
        fits
    }

    pub fn is_future(&self, time: Timestamp) -> bool {
        time > self.now
    }

    pub fn finish(self) -> String {
        self.text.trim_end().to_owned() + "\n"
    }

    /// Ends a block with one empty line.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// One line as it is, however long.
    pub fn line(&mut self, tone: Tone, text: &str) {
        self.text += &self.screen.paint(tone, text);
        self.text.push('\n');
    }

    /// Cells two spaces apart. Those that do not fit go on to the next line.
    pub fn spread(&mut self, cells: &[Cell]) {
        let mut used = 0;
        for (tone, text) in cells.iter().filter(|(_, text)| !text.is_empty()) {
            if used > 0 {
                let fits = used + 2 + width(text) <= self.screen.width;
                self.text += if fits { "  " } else { "\n  " };
                used = if fits { used + 2 } else { 2 };
            }
            self.text += &self.screen.paint(*tone, text);
            used += width(text);
        }
        self.text.push('\n');
    }

    /// Adds text with a label in the margin. With an empty label it continues the paragraph above.
    pub fn paragraph(&mut self, tone: Tone, label: &str, text: &str) {
        self.text += &self.screen.paint(tone, label);
        self.text += &" ".repeat(MARGIN.saturating_sub(label.len()).max(1));
        self.wrap(MARGIN, text);
    }

    pub fn more(&mut self, text: &str) {
        self.paragraph(Tone::Plain, "", text);
    }

    /// A line that a program wrote. On one screen it gets two lines at most.
    pub fn quote(&mut self, line: &str) {
        let room = self.screen.width - MARGIN - 2;
        let mut rows = vec![String::new()];
        for character in escape(&line.replace('\t', " ")).chars() {
            let row = rows.last_mut().expect("there is a first");
            row.push(character);
            if width(row) > room {
                row.pop();
                rows.push(character.into());
            }
        }
        for row in self.cut(&rows, 2).0 {
            self.text += &format!("{:MARGIN$}| {row}\n", "");
        }
    }

    /// Breaks at spaces only, so that a path or a name can be copied whole.
    fn wrap(&mut self, margin: usize, text: &str) {
        let mut used = margin;
        for (index, word) in words(&escape(text), self.screen.width - margin).enumerate() {
            if index > 0 && used + 1 + width(word) > self.screen.width {
                self.text += &format!("\n{:margin$}", "");
                used = margin;
            } else if index > 0 {
                self.text.push(' ');
                used += 1;
            }
            self.text += word;
            used += width(word);
        }
        self.text.push('\n');
    }

    /// A last cell that does not fit moves to a line of its own.
    pub fn table<const N: usize>(&mut self, headings: [&str; N], rows: Vec<[Cell; N]>) {
        let rows: Vec<_> = [headings.map(|text| (Tone::Faint, text.into()))]
            .into_iter()
            .chain(rows)
            .collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter()
                .map(|row| width(&row[column].1))
                .max()
                .unwrap_or(0)
        });
        let last_starts: usize = widths[..N - 1].iter().map(|width| width + 2).sum();
        for row in &rows {
            let overflows = last_starts + width(&row[N - 1].1) > self.screen.width;
            let moves_down = overflows && !row[N - 1].1.is_empty();
            let shown = if moves_down { &row[..N - 1] } else { &row[..] };
            let padded = shown.iter().zip(widths).map(|((tone, text), room)| {
                self.screen.paint(*tone, text) + &" ".repeat(room + 2 - width(text))
            });
            self.text += padded.collect::<String>().trim_end();
            self.text.push('\n');
            if moves_down {
                self.text += "  ";
                self.wrap(2, &row[N - 1].1);
            }
        }
    }

    /// The first `most` items, or all if that was asked for, and how many were left out.
    pub fn cut<'a, T>(&self, items: &'a [T], most: usize) -> (&'a [T], usize) {
        let shown = if self.shows_everything() {
            items.len()
        } else {
            most.min(items.len())
        };
        (&items[..shown], items.len() - shown)
    }

    pub fn age(&self, then: Timestamp) -> String {
        span(self.now.0.saturating_sub(then.0))
    }

    /// The time until `then`, to the nearest unit, so that a pause of 8h does not at once read 7h.
    pub fn until(&self, then: Timestamp) -> String {
        let seconds = then.0.saturating_sub(self.now.0);
        span(seconds.saturating_add(unit(seconds).0 / 2))
    }
}

/// A command stays in one piece if it fits in `room`. It stands between backticks, or from `run: ` to the end.
fn words(text: &str, room: usize) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    let mut follows_run = false;
    std::iter::from_fn(move || {
        let text = rest?;
        let command = match text.strip_prefix('`') {
            Some(inside) => inside.find('`').map(|end| end + 1),
            None => follows_run.then_some(text.len()),
        };
        let start = command
            .filter(|end| width(&text[..*end]) < room)
            .unwrap_or(0);
        let end = text[start..].find(' ').map_or(text.len(), |at| start + at);
        rest = text.get(end + 1..);
        follows_run = &text[..end] == "run:";
        Some(&text[..end])
    })
}

fn span(seconds: u64) -> String {
    let (length, symbol) = unit(seconds);
    format!("{}{symbol}", seconds / length)
}

/// The length in seconds and the symbol of the unit that suits this span.
fn unit(seconds: u64) -> (u64, char) {
    match seconds {
        0..120 => (1, 's'),
        120..7_200 => (60, 'm'),
        7_200..172_800 => (3_600, 'h'),
        _ => (86_400, 'd'),
    }
}

pub fn plain(text: impl ToString) -> Cell {
    (Tone::Plain, text.to_string())
}

/// A number with its noun, as in `1 stack`, `2 stacks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A short list, such as `a, b and 3 more`.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names
        .iter()
        .take(most)
        .map(AsRef::as_ref)
        .collect::<Vec<_>>()
        .join(", ");
    if names.len() > most {
        format!("{shown} and {} more", names.len() - most)
    } else {
        shown
    }
}

/// Starts with a capital, unless the first word is a name that must be typed as it stands.
pub fn sentence(text: &str) -> String {
    let first = text.split(' ').next().unwrap_or_default();
    if first.is_empty() || first == "trueup" || !first.bytes().all(|byte| byte.is_ascii_lowercase())
    {
        return text.into();
    }
    text[..1].to_uppercase() + &text[1..]
}
