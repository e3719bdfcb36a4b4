//! The residual block that the UNet and the autoencoder share.

use candle_core::{Module, Tensor};
use candle_nn::VarBuilder;
use covey_kernels::{Conv3x3, ConvFused, GroupNorm, Linear};

use super::PRECISION;
use crate::Result;

pub struct Resnet {
    first: NormedConv,
    /// Turns the timestep's embedding into a shift for each channel. Only the UNet has one.
    time: Option<Linear>,
    second: NormedConv,
    /// Present where the number of channels changes.
    shortcut: Option<Linear>,
}

/// Group norm, SiLU, then a convolution.
pub struct NormedConv {
    norm: GroupNorm,
    conv: Conv3x3,
}

/// How one network's group norms are set up.
#[derive(Clone, Copy)]
pub struct Norms {
    pub groups: usize,
    pub epsilon: f64,
}

impl Resnet {
    pub fn load(
        vars: &VarBuilder,
        (inputs, outputs): (usize, usize),
        norms: Norms,
        time_width: Option<usize>,
    ) -> Result<Self> {
        let time = |width| Linear::load(&vars.pp("time_emb_proj"), width, outputs, PRECISION);
        let shortcut = || pointwise(&vars.pp("conv_shortcut"), inputs, outputs);
        Ok(Self {
            first: NormedConv::load(vars, ["norm1", "conv1"], (inputs, outputs), norms)?,
            time: time_width.map(time).transpose()?,
            second: NormedConv::load(vars, ["norm2", "conv2"], (outputs, outputs), norms)?,
            shortcut: (inputs != outputs).then(shortcut).transpose()?,
        })
    }

    /// `x` is `[height, width, channels]`. It is taken, so that it can be freed early.
    pub fn forward(&self, x: Tensor, time: Option<&Tensor>) -> Result<Tensor> {
        let shift =
            self.time.as_ref().zip(time).map(|(layer, time)| layer.forward(time)?.squeeze(0));
        let shift = shift.transpose()?;
        let inner =
            self.first.run(&x, ConvFused { shift: shift.as_ref(), ..Default::default() })?;
        let residual = x.apply(&self.shortcut.as_ref())?;
        drop(x);
        self.second.run(&inner, ConvFused { residual: Some(&residual), ..Default::default() })
    }
}

impl NormedConv {
    /// The last layer of a network.
    pub fn load_output(vars: &VarBuilder, channels: (usize, usize), norms: Norms) -> Result<Self> {
        Self::load(vars, ["conv_norm_out", "conv_out"], channels, norms)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.run(x, ConvFused::default())
    }

    fn load(
        vars: &VarBuilder,
        [norm, conv]: [&str; 2],
        (inputs, outputs): (usize, usize),
        norms: Norms,
    ) -> Result<Self> {
        Ok(Self {
            norm: GroupNorm::load(&vars.pp(norm), norms.groups, inputs, norms.epsilon)?,
            conv: Conv3x3::load(&vars.pp(conv), inputs, outputs)?,
        })
    }

    fn run(&self, x: &Tensor, fused: ConvFused) -> Result<Tensor> {
        Ok(self.conv.forward_fused(x, ConvFused { norm: Some(&self.norm), ..fused })?)
    }
}

/// Loads a 1×1 convolution, which with channels last is a linear layer.
pub fn pointwise(vars: &VarBuilder, inputs: usize, outputs: usize) -> Result<Linear> {
    let weight = vars.get((outputs, inputs, 1, 1), "weight")?.flatten_from(1)?;
    Ok(Linear::new(&weight, Some(&vars.get(outputs, "bias")?), PRECISION)?)
}
