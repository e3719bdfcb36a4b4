//! Presents files whose headers are wrong about their length in a way that symphonia can read.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use symphonia::core::io::MediaSource;

/// Programs that write a WAV to a pipe give this length or more, since they cannot know it.
const PLACEHOLDER_WAV_BYTES: u64 = 0x7fff_0000;

/// If the writer of this WAV never filled in its length, the same header with the lengths that
/// symphonia takes to mean "until the end of the file".
pub fn unfinished_wav(head: &[u8], file_bytes: u64) -> Option<Vec<u8>> {
    let length_at = |at: usize| Some(u32::from_le_bytes(*head.get(at..)?.first_chunk()?));
    let mut chunk = 12;
    while head.get(chunk..chunk + 4)? != b"data" {
        chunk += 8 + (length_at(chunk + 4)? as usize).next_multiple_of(2);
    }
    let data_bytes = u64::from(length_at(chunk + 4)?);
    let unknown = data_bytes == 0 || data_bytes >= PLACEHOLDER_WAV_BYTES.max(file_bytes);
    unknown.then(|| {
        let mut patched = head.to_vec();
        patched[4..8].fill(0xff);
        patched[chunk + 4..chunk + 8].fill(0xff);
        patched
    })
}

/// An MP4 that claims the length that its boxes add up to. symphonia reads nothing from a box that
/// runs past the end of the file, and in a truncated recording that box holds all the sound.
pub struct WholeMp4 {
    file: File,
    claimed_bytes: u64,
}

impl WholeMp4 {
    pub fn new(mut file: File) -> io::Result<Self> {
        let mut end = 0;
        let mut size = [0; 4];
        while file.seek(SeekFrom::Start(end)).and_then(|_| file.read_exact(&mut size)).is_ok() {
            match u32::from_be_bytes(size) {
                // These mean "to the end of the file" or a 64-bit size, or are damage.
                0..8 => break,
                size => end += u64::from(size),
            }
        }
        file.rewind()?;
        Ok(Self { claimed_bytes: end.max(file.metadata()?.len()), file })
    }
}

impl Read for WholeMp4 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read(buffer)
    }
}

impl Seek for WholeMp4 {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(match position {
            SeekFrom::End(by) => SeekFrom::Start(self.claimed_bytes.saturating_add_signed(by)),
            other => other,
        })
    }
}

impl MediaSource for WholeMp4 {
    fn is_seekable(&self) -> bool {
        true
    }

    /// Unknown, or symphonia would look for tags at an end that is not there.
    fn byte_len(&self) -> Option<u64> {
        None
    }
}
