//! What an agent of an older release may lack.

use tokenswarm_proto::v1;

/// Something that an agent would get wrong by ignoring a field. `fleet.proto` names the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::VariantArray)]
#[repr(i32)]
pub enum Ability {
    WholeRoute = v1::Ability::WholeRoute as i32,
    Proxy = v1::Ability::Proxy as i32,
    ClientCertificate = v1::Ability::ClientCertificate as i32,
    LeastOutput = v1::Ability::LeastOutput as i32,
    Models = v1::Ability::Models as i32,
    RowConversations = v1::Ability::RowConversations as i32,
    BlockSizes = v1::Ability::BlockSizes as i32,
    Stages = v1::Ability::Stages as i32,
    Timeline = v1::Ability::Timeline as i32,
    WholeReplies = v1::Ability::WholeReplies as i32,
    Images = v1::Ability::Images as i32,
    Sessions = v1::Ability::Sessions as i32,
}

impl Ability {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// They follow "doesn't know".
    pub fn words(self) -> &'static str {
        match self {
            Self::WholeRoute => "a --url that is a whole route",
            Self::Proxy => "--proxy",
            Self::ClientCertificate => "--client-cert",
            Self::LeastOutput => "a server that refuses a small max_tokens",
            Self::Models => "a model for each class or row",
            Self::RowConversations => "a file's conversations",
            Self::BlockSizes => "a trace whose blocks aren't of 512 tokens",
            Self::Stages => "--stages",
            Self::Timeline => "timelines",
            Self::WholeReplies => "--no-stream",
            Self::Images => "images",
            Self::Sessions => "agents' sessions",
        }
    }

    /// Those that are paired with true.
    pub fn needed(needs: impl IntoIterator<Item = (Self, bool)>) -> Vec<Self> {
        let needed = needs.into_iter().filter(|(_, is_needed)| *is_needed);
        needed.map(|(ability, _)| ability).collect()
    }
}
