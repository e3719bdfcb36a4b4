//! Pictures as people save them, read upright and opaque, and written as PNG.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use image::imageops::FilterType;
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage};

/// The largest picture that is read. It admits a 108-megapixel phone photo.
pub const MAX_PIXELS: u64 = 120_000_000;

/// Eight-bit RGB pixels, row by row.
#[derive(Debug, Clone, PartialEq)]
pub struct Picture(RgbImage);

#[derive(Debug, thiserror::Error)]
pub enum PictureError {
    #[error("The file is empty.")]
    Empty,
    #[error("The file is not a PNG, JPEG or WebP picture. Convert it to one of those.")]
    NotPicture,
    #[error(
        "The picture is {width}x{height}, which is over the limit of {} megapixels. Scale it down.",
        MAX_PIXELS / 1_000_000
    )]
    TooLarge { width: u32, height: u32 },
    #[error("The picture is damaged or cut short ({0}). Copy or export it again.")]
    Damaged(String),
    #[error("The file could not be read: {0}.")]
    Io(#[from] io::Error),
}

/// The upright width and height, from the header alone.
pub fn dimensions(path: &Path) -> Result<(u32, u32), PictureError> {
    use Orientation::*;
    let (decoder, orientation) = open(path)?;
    let (width, height) = decoder.dimensions();
    Ok(match orientation {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => (height, width),
        NoTransforms | Rotate180 | FlipHorizontal | FlipVertical => (width, height),
    })
}

impl Picture {
    /// Returns `None` unless `rgb` holds three bytes for each pixel.
    pub fn from_rgb(width: u32, height: u32, rgb: Vec<u8>) -> Option<Self> {
        RgbImage::from_raw(width, height, rgb).map(Self)
    }

    /// Reads a picture, turns it as its EXIF data says, and lays transparent parts on white.
    pub fn read(path: &Path) -> Result<Self, PictureError> {
        let (decoder, orientation) = open(path)?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        Ok(Self(if image.has_alpha() { on_white(image) } else { image.into_rgb8() }))
    }

    pub fn dimensions(&self) -> (u32, u32) {
        self.0.dimensions()
    }

    pub fn rgb(&self) -> &[u8] {
        &self.0
    }

    /// Keeps the largest middle part that has the shape of `width` by `height`, scaled to that size.
    pub fn fill(self, width: u32, height: u32) -> Self {
        // Cropping first bounds the memory that a very thin picture needs.
        let (full_width, full_height) = self.dimensions();
        let scaled = |side: u32, by: u32, over: u32, most: u32| {
            (u64::from(side) * u64::from(by) / u64::from(over)).clamp(1, most.into()) as u32
        };
        let kept_width = scaled(full_height, width, height, full_width);
        let kept_height = scaled(full_width, height, width, full_height);
        let (left, top) = ((full_width - kept_width) / 2, (full_height - kept_height) / 2);
        let kept = DynamicImage::from(self.0).crop_imm(left, top, kept_width, kept_height);
        Self(kept.resize_exact(width, height, FilterType::Lanczos3).into_rgb8())
    }

    /// Writes a PNG with `text` as its keyword and value pairs.
    pub fn write_png(&self, path: &Path, text: &[(&str, &str)]) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(path)?);
        let mut encoder = png::Encoder::new(&mut file, self.0.width(), self.0.height());
        encoder.set_color(png::ColorType::Rgb);
        for &(keyword, value) in text {
            encoder.add_itxt_chunk(keyword.to_owned(), value.to_owned())?;
        }
        let mut writer = encoder.write_header()?;
        writer.write_image_data(self.rgb())?;
        writer.finish()?;
        file.flush()
    }
}

impl From<ImageError> for PictureError {
    fn from(error: ImageError) -> Self {
        Self::Damaged(error.to_string().trim().to_owned())
    }
}

fn open(path: &Path) -> Result<(impl ImageDecoder, Orientation), PictureError> {
    let file = File::open(path)?;
    if file.metadata()?.len() == 0 {
        return Err(PictureError::Empty);
    }
    let reader = ImageReader::new(BufReader::new(file)).with_guessed_format()?;
    if !matches!(reader.format(), Some(ImageFormat::Png | ImageFormat::Jpeg | ImageFormat::WebP)) {
        return Err(PictureError::NotPicture);
    }
    // The JPEG decoder would paint the missing part grey and say nothing.
    if reader.format() == Some(ImageFormat::Jpeg) && !reaches_jpeg_end(&fs::read(path)?) {
        return Err(PictureError::Damaged("its end is missing".to_owned()));
    }
    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        return Err(PictureError::TooLarge { width, height });
    }
    // Unreadable EXIF data is no reason to refuse the pixels.
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    Ok((decoder, orientation))
}

/// Passes over the header's segments, since one may hold a thumbnail with an end mark of its own.
fn reaches_jpeg_end(jpeg: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let mut rest = &jpeg[2..];
    while let &[0xff, marker, high, low, ..] = rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == [0xff, 0xd9])
}

fn on_white(image: DynamicImage) -> RgbImage {
    let rgba = image.into_rgba8();
    RgbImage::from_fn(rgba.width(), rgba.height(), |x, y| {
        let [red, green, blue, alpha] = rgba.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|colour| (255 - ((255 - colour) * alpha + 127) / 255) as u8))
    })
}
