//! Why it cannot be told whether a commit has moved an object to another Consumer.

use crate::model::footprint::Outlook;

/// Why a Bundle may not serve the commit that took an object away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BundleDelay {
    Unfetched(Outlook),
    Building,
    BuildFails,
    Pinned,
    Suspended,
    Missing,
}

impl BundleDelay {
    pub fn outlook(self) -> Outlook {
        match self {
            Self::Unfetched(outlook) => outlook,
            Self::Building => Outlook::Soon,
            Self::BuildFails | Self::Pinned | Self::Suspended | Self::Missing => Outlook::Later,
        }
    }
}

/// Why it is not known what a Consumer wants of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Bundle(BundleDelay),
    /// It has not reported a render of its present input.
    Unrendered(Outlook),
    RenderFails,
    /// It renders Consumers or Bundles that it has not applied, and one of those may want the object.
    UnappliedChildren(Outlook),
}

impl Doubt {
    /// Whether it keeps an object. `is_unmoved` is one that a deleted Consumer rendered up to its deletion.
    pub fn keeps(self, is_unmoved: bool) -> bool {
        match self {
            // A render may fail for ever, and must not block the deletion of what no commit has taken away.
            Self::RenderFails => !is_unmoved,
            Self::Bundle(_) | Self::Unrendered(_) | Self::UnappliedChildren(_) => true,
        }
    }

    /// When it may be cleared up.
    pub fn outlook(self) -> Outlook {
        match self {
            Self::Bundle(delay) => delay.outlook(),
            Self::Unrendered(outlook) | Self::UnappliedChildren(outlook) => outlook,
            Self::RenderFails => Outlook::Later,
        }
    }

    /// A clause about the Consumer.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Bundle(BundleDelay::Unfetched(_)) => "its Bundle has not fetched the commit",
            Self::Bundle(BundleDelay::Building | BundleDelay::BuildFails) => "its Bundle is not built",
            Self::Bundle(BundleDelay::Pinned) => "its Bundle is pinned",
            Self::Bundle(BundleDelay::Suspended) => "its Bundle is suspended",
            Self::Bundle(BundleDelay::Missing) => "its Bundle is missing",
            Self::Unrendered(_) => "it has not rendered its present input",
            Self::RenderFails => "its render fails",
            Self::UnappliedChildren(_) => "it has not applied the Consumers and Bundles that it renders",
        }
    }
}
