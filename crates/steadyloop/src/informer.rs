#[derive(Clone)]
pub(crate) struct Writes;
