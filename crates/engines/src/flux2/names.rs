//! Where each matrix of the transformer is stored, under its original name or diffusers' name.

use crate::Result;
use crate::weights::{Matrix, Weights};

/// The transformer's file, and the sizes that its tensors have.
pub struct Layout<'a> {
    pub weights: &'a Weights,
    pub width: usize,
    original: bool,
}

/// The weights through which one run of tokens passes in one block.
pub struct StreamParts<'a> {
    /// Queries, keys and values.
    pub attention: [Matrix<'a>; 3],
    /// The names of the norms of queries and keys.
    pub norms: [String; 2],
    pub out: Matrix<'a>,
    pub gate: Matrix<'a>,
    pub up: Matrix<'a>,
    pub down: Matrix<'a>,
}

/// The original name, then diffusers'.
pub type Name = [&'static str; 2];

pub const PICTURE_IN: Name = ["img_in", "x_embedder"];
pub const TEXT_IN: Name = ["txt_in", "context_embedder"];
pub const TIME_IN: Name = ["time_in.in_layer", "time_guidance_embed.timestep_embedder.linear_1"];
pub const TIME_OUT: Name = ["time_in.out_layer", "time_guidance_embed.timestep_embedder.linear_2"];
pub const PICTURE_MODULATION: Name =
    ["double_stream_modulation_img.lin", "double_stream_modulation_img.linear"];
pub const TEXT_MODULATION: Name =
    ["double_stream_modulation_txt.lin", "double_stream_modulation_txt.linear"];
pub const SINGLE_MODULATION: Name =
    ["single_stream_modulation.lin", "single_stream_modulation.linear"];
pub const PICTURE_OUT: Name = ["final_layer.linear", "proj_out"];
const LAST_MODULATION: Name = ["final_layer.adaLN_modulation.1", "norm_out.linear"];
const DOUBLE_BLOCKS: Name = ["double_blocks", "transformer_blocks"];
const SINGLE_BLOCKS: Name = ["single_blocks", "single_transformer_blocks"];
const SINGLE_IN: Name = ["linear1", "attn.to_qkv_mlp_proj"];
const SINGLE_OUT: Name = ["linear2", "attn.to_out"];
const SINGLE_NORMS: [Name; 2] =
    [["norm.query_norm", "attn.norm_q"], ["norm.key_norm", "attn.norm_k"]];

/// The names in one side of a double block.
pub struct Side {
    /// Originally one matrix, which diffusers cuts in three.
    attention: (&'static str, [&'static str; 3]),
    norms: [Name; 2],
    out: Name,
    up: Name,
    down: Name,
}

pub const PICTURE: Side = Side {
    attention: ("img_attn.qkv", ["attn.to_q", "attn.to_k", "attn.to_v"]),
    norms: [["img_attn.norm.query_norm", "attn.norm_q"], ["img_attn.norm.key_norm", "attn.norm_k"]],
    out: ["img_attn.proj", "attn.to_out.0"],
    up: ["img_mlp.0", "ff.linear_in"],
    down: ["img_mlp.2", "ff.linear_out"],
};

pub const TEXT: Side = Side {
    attention: ("txt_attn.qkv", ["attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"]),
    norms: [
        ["txt_attn.norm.query_norm", "attn.norm_added_q"],
        ["txt_attn.norm.key_norm", "attn.norm_added_k"],
    ],
    out: ["txt_attn.proj", "attn.to_add_out"],
    up: ["txt_mlp.0", "ff_context.linear_in"],
    down: ["txt_mlp.2", "ff_context.linear_out"],
};

/// How many times wider the feed-forward layers are than the tokens.
const EXPANSION: usize = 3;

impl<'a> Layout<'a> {
    pub fn new(weights: &'a Weights) -> Result<Self> {
        let [original, diffusers] = PICTURE_IN.map(|name| format!("{name}.weight"));
        let first = if weights.has(&diffusers) { &diffusers } else { &original };
        Ok(Self { weights, width: weights.size(first)?.0, original: *first == original })
    }

    pub fn matrix(&self, name: Name, outputs: usize, inputs: usize) -> Result<Matrix<'a>> {
        self.weights.matrix(&format!("{}.weight", self.pick(name)), outputs, inputs)
    }

    /// The shift and the scale before the last layer, which diffusers stores the other way round.
    pub fn last_modulation(&self) -> Result<[Matrix<'a>; 2]> {
        let width = self.width;
        let half = |second| -> Result<_> {
            let matrix = self.matrix(LAST_MODULATION, 2 * width, width)?;
            Ok(matrix.rows(usize::from(second) * width, width))
        };
        Ok([half(!self.original)?, half(self.original)?])
    }

    /// The numbers of double and of single blocks. A block counts while it has any of its two
    /// largest matrices, so that the loss of one is reported.
    pub fn depths(&self) -> [usize; 2] {
        [(DOUBLE_BLOCKS, [PICTURE.up, PICTURE.down]), (SINGLE_BLOCKS, [SINGLE_IN, SINGLE_OUT])].map(
            |(blocks, parts)| {
                let has = |index, part| {
                    self.weights.has(&format!(
                        "{}.{index}.{}.weight",
                        self.pick(blocks),
                        self.pick(part)
                    ))
                };
                (1..).take_while(|&index| has(index, parts[0]) || has(index, parts[1])).count() + 1
            },
        )
    }

    pub fn double(&self, index: usize, side: &Side) -> Result<StreamParts<'a>> {
        let (width, inner) = (self.width, EXPANSION * self.width);
        let block = format!("{}.{index}", self.pick(DOUBLE_BLOCKS));
        let matrix = |name: &str, outputs, inputs| {
            self.weights.matrix(&format!("{block}.{name}.weight"), outputs, inputs)
        };
        let (joined, apart) = side.attention;
        let attention = |part: usize| match self.original {
            true => Ok(matrix(joined, 3 * width, width)?.rows(part * width, width)),
            false => matrix(apart[part], width, width),
        };
        let up = || matrix(self.pick(side.up), 2 * inner, width);
        Ok(StreamParts {
            attention: [attention(0)?, attention(1)?, attention(2)?],
            norms: side.norms.map(|name| self.norm(&block, name)),
            out: matrix(self.pick(side.out), width, width)?,
            gate: up()?.rows(0, inner),
            up: up()?.rows(inner, inner),
            down: matrix(self.pick(side.down), width, inner)?,
        })
    }

    /// A single block stores the same layers as two matrices: those that read, and those that write.
    pub fn single(&self, index: usize) -> Result<StreamParts<'a>> {
        let (width, inner) = (self.width, EXPANSION * self.width);
        let block = format!("{}.{index}", self.pick(SINGLE_BLOCKS));
        let [reading, writing] =
            [SINGLE_IN, SINGLE_OUT].map(|name| format!("{block}.{}.weight", self.pick(name)));
        let rows = |first, count| -> Result<_> {
            Ok(self.weights.matrix(&reading, 3 * width + 2 * inner, width)?.rows(first, count))
        };
        let writing = || self.weights.matrix(&writing, width, width + inner);
        Ok(StreamParts {
            attention: [rows(0, width)?, rows(width, width)?, rows(2 * width, width)?],
            norms: SINGLE_NORMS.map(|name| self.norm(&block, name)),
            out: writing()?.columns(0, width),
            gate: rows(3 * width, inner)?,
            up: rows(3 * width + inner, inner)?,
            down: writing()?.columns(width, inner),
        })
    }

    fn norm(&self, block: &str, name: Name) -> String {
        let [scale, weight] =
            ["scale", "weight"].map(|end| format!("{block}.{}.{end}", self.pick(name)));
        if self.weights.has(&scale) { scale } else { weight }
    }

    fn pick(&self, [original, diffusers]: Name) -> &'static str {
        if self.original { original } else { diffusers }
    }
}
