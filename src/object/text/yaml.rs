//! Values from YAML events.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{Event, ScalarStyle, Tag};
use serde_json::{Map, Value};

use super::document::{Document, Expand, Position, TextError};
use super::events::{Events, refuse_controls};
use super::limits::{Budget, MAP, NODE, Weight, check_depth};
use super::scalar::{Typed, resolve};

const QUOTE_IT: &str = "put it in quotes";

type Items<'a> = Vec<(Position, Cow<'a, str>)>;

/// What to do with a key that a map has twice.
#[derive(Clone, Copy, PartialEq)]
pub enum RepeatedKeys {
    Refused,
    /// The last value counts, with a warning. Helm reads them so, and charts rely on it to override a helper's label.
    LastWins,
}

pub struct Builder<'a, 'b> {
    text: &'a str,
    events: Events<'a>,
    budget: &'b mut Budget,
    expand: Option<Expand<'b>>,
    repeated_keys: RepeatedKeys,
    typed_keys: Option<&'static [&'static str]>,
    anchors: HashMap<usize, Value>,
    has_aliases: bool,
    documents: usize,
    items: Option<Items<'a>>,
    /// Errors after which the text can still be read.
    pub errors: Vec<TextError>,
    pub warnings: Vec<TextError>,
}

/// Where a node stands.
#[derive(Clone, Copy, Default)]
struct Slot<'k> {
    depth: usize,
    key: &'k str,
    parent: &'k str,
    is_below_typed_key: bool,
}

impl Slot<'_> {
    /// Whether a string must stand here. Kubernetes takes only strings here, whatever a variable's value looks like.
    fn wants_string(self) -> bool {
        matches!(
            self.key,
            "name" | "namespace" | "image" | "args" | "command"
        ) || matches!(
            self.parent,
            "labels" | "annotations" | "matchLabels" | "nodeSelector" | "selector"
        ) || matches!(
            (self.parent, self.key),
            ("data" | "stringData", _) | ("env", "value")
        )
    }
}

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(
        text: &'a str,
        budget: &'b mut Budget,
        expand: Option<Expand<'b>>,
        repeated_keys: RepeatedKeys,
        typed_keys: Option<&'static [&'static str]>,
    ) -> Result<Self, TextError> {
        refuse_controls(text)?;
        Ok(Self {
            text,
            events: Events::new(text),
            budget,
            expand,
            anchors: HashMap::new(),
            has_aliases: text.contains('*'),
            repeated_keys,
            typed_keys,
            documents: 0,
            items: None,
            errors: Vec::new(),
            warnings: Vec::new(),
        })
    }

    pub fn next_document(&mut self) -> Result<Option<Document<'a>>, TextError> {
        let Some((event, at)) = self.events.next_root()? else {
            return Ok(None);
        };
        self.anchors.clear();
        self.budget.next_document();
        let root = match event {
            Event::SequenceStart { anchor_id: 0, .. } => {
                self.set_items_aside().map(|()| Value::Null)?
            }
            event => self.node(event, at, Slot::default())?,
        };
        let source = (self.text, Position::START, self.documents);
        self.documents += 1;
        Ok(Some(Document {
            at,
            root,
            items: self.items.take(),
            source,
            verbatim: false,
        }))
    }

    fn set_items_aside(&mut self) -> Result<(), TextError> {
        let mut items = Vec::new();
        while let Some((event, at)) = self.events.next_inside()? {
            self.budget.next_object();
            let item = self.node(
                event,
                at,
                Slot {
                    depth: 1,
                    ..Slot::default()
                },
            )?;
            items.push((at, item.to_string().into()));
        }
        self.items = Some(items);
        Ok(())
    }

    fn node(&mut self, event: Event<'a>, at: Position, slot: Slot) -> Result<Value, TextError> {
        let anchor = event.anchor_id().filter(|_| self.has_aliases);
        let value = match event {
            Event::Scalar {
                value, style, tag, ..
            } => {
                self.budget.allocate(NODE + value.len(), at)?;
                let scalar = self.scalar(value, style, tag.as_deref(), at, slot);
                scalar.unwrap_or_else(|error| {
                    self.errors.push(error);
                    Value::Null
                })
            }
            Event::SequenceStart { .. } => {
                check_depth(slot.depth + 1, at)?;
                self.budget.allocate(2 * NODE, at)?;
                let mut items = Vec::new();
                while let Some((event, at)) = self.events.next_inside()? {
                    items.push(self.node(
                        event,
                        at,
                        Slot {
                            depth: slot.depth + 1,
                            ..slot
                        },
                    )?);
                }
                items.into()
            }
            Event::MappingStart { .. } => self.mapping(at, slot)?.into(),
            event => {
                let endless =
                    || TextError::new(at, "an alias stands inside its own anchor", "move it out");
                let value = event
                    .alias_id()
                    .and_then(|id| self.anchors.get(&id))
                    .ok_or_else(endless)?;
                let weight = Weight::of(value);
                check_depth(slot.depth + weight.depth, at)?;
                self.budget.alias(weight.bytes, at)?;
                self.budget.allocate(weight.memory, at)?;
                value.clone()
            }
        };
        if let Some(id) = anchor {
            self.budget.retain(Weight::of(&value).memory, at)?;
            self.anchors.insert(id, value.clone());
        }
        Ok(value)
    }

    fn mapping(&mut self, at: Position, slot: Slot) -> Result<Map<String, Value>, TextError> {
        check_depth(slot.depth + 1, at)?;
        self.budget.allocate(MAP, at)?;
        let mut entries = Map::new();
        // Keys that only a merge has set, and that may therefore be written again.
        let mut merged = HashSet::new();
        while let Some((event, at)) = self.events.next_inside()? {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })))
                && event.tag().is_none();
            let key = self.key(event, at)?;
            let (event, value_at) = self.events.next()?;
            let repeated = entries.contains_key(&key)
                || slot.depth == 0 && key == "items" && self.items.is_some();
            if !is_merge && repeated && !merged.remove(&key) {
                self.repeated_key(&key, at, slot)?;
            }
            if slot.depth == 0
                && key == "items"
                && matches!(event, Event::SequenceStart { anchor_id: 0, .. })
            {
                self.set_items_aside()?;
                continue;
            }
            let value = self.node(
                event,
                value_at,
                Slot {
                    depth: slot.depth + 1,
                    key: &key,
                    parent: slot.key,
                    is_below_typed_key: slot.is_below_typed_key
                        || self.typed_keys.is_some_and(|keys| keys.contains(&&*key)),
                },
            )?;
            if !is_merge {
                entries.insert(key, value);
                continue;
            }
            let sources = if let Value::Array(sources) = value {
                sources
            } else {
                vec![value]
            };
            for source in sources.into_iter().rev() {
                let Value::Object(source) = source else {
                    return Err(TextError::new(
                        at,
                        "`<<` takes a map or a list of maps",
                        "correct it",
                    ));
                };
                for (key, value) in source {
                    if entries.insert(key.clone(), value).is_none() {
                        merged.insert(key);
                    }
                }
            }
        }
        Ok(entries)
    }

    fn repeated_key(&mut self, key: &str, at: Position, slot: Slot) -> Result<(), TextError> {
        let remedy = if slot.depth == 0 {
            "put `---` between objects"
        } else {
            "remove one"
        };
        if self.repeated_keys == RepeatedKeys::LastWins {
            let warning =
                TextError::new(at, "a key is repeated, and its last value counts", remedy);
            self.warnings.push(warning.quoting_key(key));
            return Ok(());
        }
        let error = TextError::new(at, "a key is repeated, so a value would be lost", remedy);
        if slot.depth == 0 {
            return Err(error.quoting_key(key));
        }
        self.errors.push(error.quoting_key(key));
        Ok(())
    }

    fn key(&mut self, event: Event<'a>, at: Position) -> Result<String, TextError> {
        let unfit = || {
            TextError::new(
                at,
                "this key is null or a number that JSON cannot use as a key",
                QUOTE_IT,
            )
        };
        let Event::Scalar {
            value,
            style: ScalarStyle::Plain { .. },
            tag: None,
            anchor_id: 0,
            ..
        } = event
        else {
            return match self.node(
                event,
                at,
                Slot {
                    depth: 1,
                    key: "name",
                    ..Slot::default()
                },
            )? {
                Value::String(text) => Ok(text),
                Value::Null => Err(unfit()),
                Value::Array(_) | Value::Object(_) => {
                    let remedy = "put it in quotes; `{{ … }}` is a template that was not rendered";
                    Err(TextError::new(
                        at,
                        "a list or a map cannot be a key",
                        remedy,
                    ))
                }
                other => Ok(other.to_string()),
            };
        };
        self.budget.allocate(NODE + value.len(), at)?;
        if value.starts_with(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')) {
            let message = "this key starts with an invisible character, such as a no-break space";
            return Err(TextError::new(at, message, "indent with plain spaces"));
        }
        let Some(typed) = resolve(&value) else {
            return self.expanded(value, at);
        };
        let key = typed.key().ok_or_else(unfit)?;
        if key != value {
            let warning = TextError::new(
                at,
                "YAML 1.1 reads this key as another",
                "quote it to keep it as written",
            );
            self.warnings.push(warning.quoting_key(&key));
        }
        Ok(key)
    }

    fn expanded(&mut self, text: Cow<str>, at: Position) -> Result<String, TextError> {
        let Some(expand) = self.expand.filter(|_| text.contains('$')) else {
            return Ok(text.into_owned());
        };
        let text = expand(&text).map_err(|error| TextError::unexpanded(at, error))?;
        self.budget.allocate(text.len(), at)?;
        Ok(text)
    }

    fn scalar(
        &mut self,
        text: Cow<str>,
        style: ScalarStyle,
        tag: Option<&Tag>,
        at: Position,
        slot: Slot,
    ) -> Result<Value, TextError> {
        let plain = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none();
        let lone_variable = text.starts_with("${") && text.find('}') == Some(text.len() - 1);
        let variable = self.expand.is_some() && text.contains("${");
        let text = self.expanded(text, at)?;
        let tag = tag.and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
        let mismatch = || {
            TextError::new(
                at,
                "the value does not fit its tag",
                "correct or remove the tag",
            )
        };
        let typed = match tag.as_deref() {
            Some("binary") => {
                let bytes = BASE64_STANDARD
                    .decode(text.replace(['\n', ' '], ""))
                    .map_err(|_| mismatch())?;
                let remedy = "drop the tag, and put the base64 in binaryData or a Secret's data";
                let not_text =
                    |_| TextError::new(at, "this !!binary value is not UTF-8 text", remedy);
                return String::from_utf8(bytes)
                    .map(Value::String)
                    .map_err(not_text);
            }
            Some(tag @ ("int" | "float" | "bool" | "null")) => match (tag, resolve(&text)) {
                ("int" | "float", typed @ Some(Typed::Integer(_)))
                | ("float", typed @ Some(Typed::Float(_)))
                | ("bool", typed @ Some(Typed::Bool(_)))
                | ("null", typed @ Some(Typed::Null)) => typed,
                _ => return Err(mismatch()),
            },
            _ if !plain || variable && (!lone_variable || slot.wants_string()) => None,
            _ if self.typed_keys.is_some() && !slot.is_below_typed_key => {
                resolve(&text).filter(|typed| matches!(typed, Typed::Null))
            }
            _ => resolve(&text).filter(|typed| !(variable && matches!(typed, Typed::Null))),
        };
        let Some(typed) = typed else {
            return Ok(text.into());
        };
        typed
            .value()
            .ok_or_else(|| TextError::new(at, "infinity and NaN have no JSON form", QUOTE_IT))
    }
}
