//! What the server makes. Equal requests give equal bytes, so a test can say what it expects.

const SAMPLE_RATE: u32 = 8000;
const SAMPLES_PER_BYTE: usize = 80;

/// A PNG of stripes that spell the seed. One bit a pixel keeps it small and quick at any size.
pub fn picture(seed: u64, width: u32, height: u32) -> Vec<u8> {
    let row = Vec::from_iter(seed.to_le_bytes().into_iter().cycle().take(width.div_ceil(8) as _));
    let mut png = Vec::new();
    let mut encoder = png::Encoder::new(&mut png, width, height);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::One);
    encoder.set_palette(blake3::hash(&seed.to_le_bytes()).as_bytes()[..6].to_vec());
    encoder.set_compression(png::Compression::Fastest);
    let mut writer = encoder.write_header().expect("the size is not zero");
    writer.write_image_data(&row.repeat(height as usize)).expect("the rows fill the picture");
    writer.finish().expect("memory can be written to");
    png
}

/// Two sentences, which give the recording's size and its hash.
pub fn transcript(recording: &[u8]) -> String {
    let hash = blake3::hash(recording).to_hex();
    format!("Heard {} bytes. They sound like {}.", recording.len(), &hash[..8])
}

/// A mono 16-bit WAV with a hundredth of a second of tone for each byte of the text.
pub fn speech(text: &str) -> Vec<u8> {
    let tone = |pitch: u8| (0..SAMPLES_PER_BYTE).map(move |at| at as i16 * i16::from(pitch));
    let samples = Vec::from_iter(text.bytes().flat_map(tone).flat_map(i16::to_le_bytes));
    let (pcm, channels, bytes_per_sample) = (1u16, 1u16, 2u16);
    [
        &b"RIFF"[..],
        &(36 + samples.len() as u32).to_le_bytes(),
        b"WAVEfmt ",
        &16u32.to_le_bytes(),
        &pcm.to_le_bytes(),
        &channels.to_le_bytes(),
        &SAMPLE_RATE.to_le_bytes(),
        &(SAMPLE_RATE * u32::from(bytes_per_sample)).to_le_bytes(),
        &bytes_per_sample.to_le_bytes(),
        &(8 * bytes_per_sample).to_le_bytes(),
        b"data",
        &(samples.len() as u32).to_le_bytes(),
        &samples,
    ]
    .concat()
}
