use std::fs::File;
use std::io::BufReader;

use covey_media::picture::{Picture, PictureError, dimensions};

use crate::{ffmpeg, saved};

/// 64x32: red on the left and blue on the right.
const FLAG: &str = "color=red:size=64x32,format=rgb24,drawbox=x=32:color=blue:thickness=fill";
const RED: [u8; 3] = [255, 0, 0];
const BLUE: [u8; 3] = [0, 0, 255];

fn still(source: &str, options: &str) -> Vec<u8> {
    ffmpeg(source, &format!("-frames:v 1 -f image2 {options}"))
}

fn assert_colour(picture: &Picture, (x, y): (u32, u32), expected: [u8; 3]) {
    let at = 3 * (y * picture.dimensions().0 + x) as usize;
    let found = &picture.rgb()[at..at + 3];
    let close = found.iter().zip(expected).all(|(found, expected)| found.abs_diff(expected) < 12);
    assert!(close, "({x}, {y}) is {found:?}, not {expected:?}");
}

#[test]
fn png_jpeg_and_webp_are_read() {
    for options in [
        "-c:v png",
        "-c:v png -pix_fmt rgb48be",
        "-c:v png -pix_fmt pal8",
        "-c:v mjpeg",
        "-c:v libwebp",
        "-c:v libwebp -lossless 1",
    ] {
        let file = saved(&still(FLAG, options));
        assert_eq!(dimensions(&file).unwrap(), (64, 32), "{options}");
        let picture = Picture::read(&file).unwrap();
        assert_colour(&picture, (8, 16), RED);
        assert_colour(&picture, (56, 16), BLUE);
    }
}

#[test]
fn a_photo_taken_sideways_is_turned_upright() {
    // An APP1 segment whose one EXIF entry is orientation 6: turn a quarter clockwise.
    let exif =
        b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let jpeg = still(FLAG, "-c:v mjpeg");
    let file = saved(&[&jpeg[..2], exif, &jpeg[2..]].concat());
    assert_eq!(dimensions(&file).unwrap(), (32, 64));
    let picture = Picture::read(&file).unwrap();
    assert_colour(&picture, (16, 8), RED);
    assert_colour(&picture, (16, 56), BLUE);
}

#[test]
fn transparency_is_laid_on_white() {
    let file = saved(&still("color=blue@0.25:size=8x8,format=rgba", "-c:v png"));
    assert_colour(&Picture::read(&file).unwrap(), (4, 4), [191, 191, 255]);
}

#[test]
fn filling_crops_rather_than_stretches() {
    let edged = format!("{FLAG},drawbox=width=12:color=white:thickness=fill");
    let square = Picture::read(&saved(&still(&edged, "-c:v png"))).unwrap().fill(128, 128);
    assert_eq!(square.dimensions(), (128, 128));
    assert_colour(&square, (0, 64), RED);
    assert_colour(&square, (127, 64), BLUE);

    let thread = Picture::from_rgb(1, 50_000, RED.repeat(50_000)).unwrap();
    assert_colour(&thread.fill(512, 64), (511, 63), RED);
}

#[test]
fn an_oversized_picture_is_refused_from_its_header() {
    let mut jpeg = still(FLAG, "-c:v mjpeg");
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..frame + 9].copy_from_slice(&[20_000_u16.to_be_bytes(); 2].concat());
    assert_eq!(
        dimensions(&saved(&jpeg)).unwrap_err().to_string(),
        "The picture is 20000x20000, which is over the limit of 120 megapixels. Scale it down."
    );
}

#[test]
fn other_files_are_refused() {
    assert!(matches!(dimensions(&saved(b"")), Err(PictureError::Empty)));
    assert!(matches!(dimensions(&saved(b"Dear diary,")), Err(PictureError::NotPicture)));
    assert!(matches!(dimensions(&saved(&still(FLAG, "-c:v bmp"))), Err(PictureError::NotPicture)));
}

#[test]
fn a_truncated_picture_is_refused() {
    for options in ["-c:v png", "-c:v mjpeg", "-c:v libwebp"] {
        let whole = still("testsrc2", options);
        let read = Picture::read(&saved(&whole[..whole.len() / 2]));
        assert!(matches!(read, Err(PictureError::Damaged(_))), "{options}");
    }
}

#[test]
fn a_written_png_keeps_its_pixels_and_text() {
    let picture = Picture::from_rgb(2, 1, [RED, BLUE].concat()).unwrap();
    let file = saved(&[]);
    picture.write_png(&file, &[("parameters", "灯台 at dusk")]).unwrap();
    assert_eq!(Picture::read(&file).unwrap(), picture);
    let png = png::Decoder::new(BufReader::new(File::open(&file).unwrap())).read_info().unwrap();
    assert_eq!(png.info().utf8_text[0].get_text().unwrap(), "灯台 at dusk");
}
