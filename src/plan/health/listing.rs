//! How far the lists of nodes and pods can be trusted.

/// Why a collection cannot be listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unlisted {
    /// That will last, so health has to do without it.
    Forbidden,
    Failed(String),
}

/// How far a collection is known. One that was listed stays so through an outage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Listing {
    #[default]
    Pending,
    Listed,
    Unlisted(Unlisted),
}

impl Listing {
    pub fn is_forbidden(&self) -> bool {
        *self == Self::Unlisted(Unlisted::Forbidden)
    }

    /// Why nothing that depends on `collection` can be called healthy yet.
    pub fn doubt(&self, collection: &str) -> Option<String> {
        match self {
            Self::Listed | Self::Unlisted(Unlisted::Forbidden) => None,
            Self::Pending => Some(format!("{collection} have not been listed yet")),
            Self::Unlisted(Unlisted::Failed(why)) => {
                Some(format!("{collection} cannot be listed: {why}"))
            }
        }
    }

    /// Whether this error replaces what is known.
    pub(super) fn gives_way_to(&self, error: &Unlisted) -> bool {
        *self != Self::Listed || *error == Unlisted::Forbidden
    }
}
