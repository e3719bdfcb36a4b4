//! Reads and writes audio and pictures.
//!
//! Formats are recognised by content. Messages never hold a path, because the file that a runner
//! opens has an internal name that means nothing to the person who sent it.

pub mod audio;
pub mod picture;
