//! Lists whose items are encoded one by one, so that an item from a newer version is skipped
//! where it would otherwise spoil the whole message. Use with `#[serde(with = "crate::framed")]`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser};

pub fn serialize<T: Serialize, S: Serializer>(items: &[T], out: S) -> Result<S::Ok, S::Error> {
    if out.is_human_readable() {
        return items.serialize(out);
    }
    let frames: Result<Vec<_>, _> = items.iter().map(postcard::to_stdvec).collect();
    frames.map_err(ser::Error::custom)?.serialize(out)
}

pub fn deserialize<'de, T, D>(input: D) -> Result<Vec<T>, D::Error>
where
    T: DeserializeOwned,
    D: Deserializer<'de>,
{
    if input.is_human_readable() {
        return Vec::deserialize(input);
    }
    let frames = Vec::<Vec<u8>>::deserialize(input)?;
    Ok(frames.iter().filter_map(|frame| postcard::from_bytes(frame).ok()).collect())
}
