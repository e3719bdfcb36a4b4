//! Names an audio format from a file's first bytes.

/// The bytes that [`audio_extension`] looks at.
pub(crate) const HEAD_BYTES: u64 = 12;

/// The usual extension, from those that OpenAI's API lists where there is a choice.
pub(crate) fn audio_extension(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'R', b'I', b'F', b'F', ..] | [b'R', b'F', b'6', b'4', ..] => "wav",
        [b'f', b'L', b'a', b'C', ..] => "flac",
        [b'O', b'g', b'g', b'S', ..] => "ogg",
        [_, _, _, _, b'f', b't', b'y', b'p', b'M', b'4', b'A' | b'B', ..] => "m4a",
        [_, _, _, _, b'f', b't', b'y', b'p', ..] => "mp4",
        [0x1a, 0x45, 0xdf, 0xa3, ..] => "webm",
        [b'F', b'O', b'R', b'M', ..] => "aiff",
        [b'c', b'a', b'f', b'f', ..] => "caf",
        // AAC frames start like MPEG audio's, with the layer number that MPEG reserves.
        [0xff, 0xf0 | 0xf1 | 0xf8 | 0xf9, ..] => "aac",
        [0xff, 0xe0..=0xff, ..] | [b'I', b'D', b'3', ..] => "mp3",
        _ => return None,
    })
}
