use std::f64::consts::TAU;

use covey_media::audio::{AudioError, Reader, probe};

use crate::{ffmpeg, ffmpeg_piped, saved};

const RATE: u32 = 16_000;
const TONE: &str = "sine=frequency=440:duration=6";

struct Heard {
    probed_s: f64,
    read_s: f64,
    samples: Vec<f32>,
    warning: Option<String>,
}

fn hear(bytes: &[u8]) -> Result<Heard, AudioError> {
    let file = saved(bytes);
    let probed_s = probe(&file)?.duration_s;
    let mut reader = Reader::open(&file, RATE)?;
    let mut samples = Vec::new();
    while reader.read(&mut samples)? {}
    let read_s = samples.len() as f64 / f64::from(RATE);
    Ok(Heard { probed_s, read_s, samples, warning: reader.warning() })
}

fn refusal(bytes: &[u8]) -> String {
    probe(&saved(bytes)).expect_err("the file should be refused").to_string()
}

/// The share of the sound's energy that is at `hertz`.
fn purity(samples: &[f32], hertz: f64) -> f64 {
    let (mut sine, mut cosine, mut energy) = (0.0, 0.0, 0.0);
    for (n, &sample) in samples.iter().enumerate() {
        let (sample, phase) = (f64::from(sample), TAU * hertz * n as f64 / f64::from(RATE));
        sine += sample * phase.sin();
        cosine += sample * phase.cos();
        energy += sample * sample;
    }
    2.0 * (sine * sine + cosine * cosine) / (energy * samples.len() as f64)
}

fn assert_whole_tone(bytes: &[u8], case: &str) {
    let heard = hear(bytes).unwrap_or_else(|error| panic!("{case}: {error}"));
    assert!((heard.probed_s - 6.0).abs() < 0.3, "{case}: probed {} s", heard.probed_s);
    assert!((5.99..6.3).contains(&heard.read_s), "{case}: read {} s", heard.read_s);
    assert!(purity(&heard.samples[8_000..88_000], 440.0) > 0.98, "{case}");
    assert_eq!(heard.warning, None, "{case}");
}

#[test]
fn every_format_is_read_at_any_rate_and_channel_count() {
    for options in [
        "-f wav -ar 16000",
        "-f wav -ar 8000 -c:a pcm_mulaw",
        "-f wav -ar 11025 -c:a pcm_u8",
        "-f wav -ar 96000 -ac 6 -c:a pcm_s24le",
        "-f wav -ar 44100 -ac 2 -c:a pcm_f32le",
        "-f wav -ar 22050 -c:a adpcm_ima_wav",
        "-f flac -ar 48000 -ac 2",
        "-f flac -ar 88200 -ac 8",
        "-f mp3 -ar 44100 -ac 2",
        "-f mp3 -ar 8000",
        "-f ipod -ar 44100 -c:a aac",
        "-f ipod -ar 8000 -ac 2 -c:a aac",
        "-f ipod -ar 48000 -ac 6 -c:a aac",
        "-f ipod -af pan=quad|c0=c0|c1=c0|c2=c0|c3=c0 -c:a aac",
        "-f ipod -ar 48000 -ac 6 -c:a alac",
        "-f adts -ar 32000",
        "-f ogg -ar 44100 -ac 2 -c:a libvorbis",
        "-f ogg -c:a libopus -application voip -b:a 16k",
        "-f mp4 -ac 6 -c:a libopus",
        "-f webm -ac 2 -c:a libopus",
        "-f matroska -c:a flac",
        "-f aiff",
        "-f caf",
        "-f lavfi -i color=size=16x16:duration=6 -f mp4 -c:v mpeg4 -c:a aac",
    ] {
        assert_whole_tone(&ffmpeg(TONE, options), options);
    }
}

#[test]
fn files_written_to_a_pipe_are_whole() {
    for options in [
        "-f wav",
        "-f flac",
        "-f mp3 -b:a 64k",
        "-f mp3 -q:a 2",
        "-f ogg -c:a libvorbis",
        "-f webm -c:a libopus",
        "-f mp4 -movflags empty_moov -frag_duration 1000000",
    ] {
        assert_whole_tone(&ffmpeg_piped(TONE, options), options);
    }
}

#[test]
fn a_wav_whose_length_was_never_filled_in_is_whole() {
    let mut wav = ffmpeg(TONE, "-f wav");
    let data = wav.windows(4).position(|tag| tag == b"data").unwrap();
    for placeholder in [0_u32, 0x7fff_f000, 0x8000_0000] {
        wav[4..8].copy_from_slice(&(placeholder + 36).to_le_bytes());
        wav[data + 4..data + 8].copy_from_slice(&placeholder.to_le_bytes());
        assert_whole_tone(&wav, &format!("length {placeholder:#x}"));
    }
}

#[test]
fn aac_marked_as_high_efficiency_is_read() {
    // ffmpeg cannot encode it, so this sets the mark in the config of plain 22.05 kHz AAC.
    let mut m4a = ffmpeg(TONE, "-f ipod -ar 22050");
    let config = m4a.windows(5).rposition(|bytes| bytes == b"\x13\x88\x56\xe5\0").unwrap();
    for marked in [b"\x13\x88\x56\xe5\xa0", b"\x2b\x8a\x08\0\0"] {
        m4a[config..config + 5].copy_from_slice(marked);
        assert_whole_tone(&m4a, &format!("{marked:x?}"));
    }
}

#[test]
fn speech_on_one_channel_only_is_heard() {
    assert_whole_tone(&ffmpeg(TONE, "-af pan=stereo|c1=c0 -f wav"), "right channel");
}

#[test]
fn recordings_joined_end_to_end_are_read_to_the_end() {
    for (first, second) in [
        ("-f mp3", "-f mp3"),
        ("-f mp3 -ar 44100", "-f mp3 -ar 22050 -ac 2"),
        ("-f ogg -c:a libvorbis", "-f ogg -c:a libvorbis -ar 22050"),
    ] {
        let heard = hear(&[ffmpeg(TONE, first), ffmpeg(TONE, second)].concat()).unwrap();
        assert!((heard.read_s - 12.0).abs() < 0.3, "{second}: read {} s", heard.read_s);
        assert!(purity(&heard.samples[112_000..176_000], 440.0) > 0.98, "{second}");
    }
}

#[test]
fn a_truncated_file_says_how_much_was_read() {
    for (options, of_total) in [
        ("-f wav", " of 6.0 s"),
        ("-f flac", " of 6.0 s"),
        ("-f mp3", " of 6.0 s"),
        ("-f ipod -c:a aac -movflags faststart", " of 6.0 s"),
        ("-f ipod -c:a alac -movflags faststart", " of 6.0 s"),
        ("-f ogg -c:a libvorbis -page_duration 100000", ""),
        ("-f ogg -c:a libopus -page_duration 100000", ""),
    ] {
        let whole = ffmpeg("anoisesrc=duration=6:seed=1", options);
        let heard = hear(&whole[..whole.len() / 2]).unwrap_or_else(|e| panic!("{options}: {e}"));
        assert!((2.0..3.2).contains(&heard.read_s), "{options}: read {} s", heard.read_s);
        let expected = format!(
            "The recording is cut short: only the first {:.1} s{of_total} could be read.",
            heard.read_s
        );
        assert_eq!(heard.warning, Some(expected), "{options}");
    }
}

#[test]
fn an_m4a_cut_before_its_index_says_so() {
    let whole = ffmpeg(TONE, "-f ipod");
    assert!(refusal(&whole[..whole.len() / 2]).contains("the index that an M4A"));
}

#[test]
fn damage_in_the_middle_keeps_later_sound_in_its_place() {
    for options in ["-f ipod", "-f flac"] {
        let mut bytes = ffmpeg(TONE, options);
        let length = bytes.len();
        bytes[length / 2..length * 6 / 10].fill(0x55);
        let heard = hear(&bytes).unwrap();
        assert!((heard.read_s - 6.0).abs() < 0.1, "{options}: read {} s", heard.read_s);
        assert!(purity(&heard.samples[68_000..80_000], 440.0) > 0.98, "{options}");
        assert!(heard.warning.unwrap().contains("damaged"), "{options}");
    }
}

#[test]
fn files_without_sound_are_refused() {
    assert_eq!(refusal(b""), "The file is empty.");
    let noise = ffmpeg_piped("anoisesrc=duration=20:seed=1", "-f s16le");
    let photo = ffmpeg("testsrc2=size=1280x720", "-frames:v 1 -q:v 1 -f mjpeg");
    for bytes in [b"Dear diary,\n".as_slice(), &photo].into_iter().chain(noise.chunks(100_000)) {
        assert!(refusal(bytes).starts_with("The file is not audio"), "{}", refusal(bytes));
    }
    let film = ffmpeg("color=size=16x16:duration=1", "-f mp4 -c:v mpeg4");
    assert_eq!(refusal(&film), "The file has no sound track.");
    for header_only in [&ffmpeg(TONE, "-t 0 -f wav"), &ffmpeg(TONE, "-f flac")[..30]] {
        assert!(refusal(header_only).starts_with("The recording holds no sound"));
    }
}

#[test]
fn an_unsupported_codec_is_named() {
    for (options, name) in
        [("-f mp4 -c:a ac3", "AC-3"), ("-f asf -c:a wmav2", "Windows Media Audio")]
    {
        let message = refusal(&ffmpeg(TONE, options));
        assert!(message.contains(name), "{options}: {message}");
    }
}

#[test]
fn a_file_cut_or_spoiled_anywhere_gives_sound_or_a_refusal_that_blames_the_file() {
    for options in [
        "-f wav",
        "-f flac",
        "-f mp3",
        "-f ipod -movflags faststart",
        "-f ipod -c:a alac",
        "-f ogg",
        "-f webm -c:a libopus",
    ] {
        let whole = ffmpeg("sine=duration=0.3", options);
        for at in (1..64).chain((64..whole.len()).step_by(whole.len() / 60)) {
            let mut spoiled = whole.clone();
            spoiled[at] ^= 0xff;
            for bytes in [&whole[..at], &spoiled] {
                match hear(bytes) {
                    Ok(heard) => assert!(heard.read_s > 0.0, "{options} at {at}"),
                    Err(AudioError::Io(error)) => panic!("{options} at {at}: {error}"),
                    Err(_) => {}
                }
            }
        }
    }
}
