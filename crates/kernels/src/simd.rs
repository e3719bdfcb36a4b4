//! Chooses vector instructions at run time.
//!
//! A kernel is written once, as an `#[inline(always)]` function that is generic over
//! [`rten_simd::Isa`], and called through [`dispatch!`]. Only [`Int8Dot`] differs by processor.

#[cfg(target_arch = "aarch64")]
use rten_simd::isa::ArmNeonIsa;
use rten_simd::isa::GenericIsa;
#[cfg(target_arch = "x86_64")]
use rten_simd::isa::{Avx2Isa, Avx512Isa};
use rten_simd::ops::BitOps;
use rten_simd::{Isa, Simd};

/// Vector instructions that this processor is known to have.
#[derive(Clone, Copy)]
pub enum InstructionSet {
    Portable(GenericIsa),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2Isa),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512Isa),
    #[cfg(target_arch = "aarch64")]
    NeonDot(ArmNeonIsa),
}

/// `dispatch!(|isa| kernel(isa, ...))` compiles the call once for each instruction set and runs
/// the best, or the one given as a first argument. Whatever is not inlined into it is slow.
macro_rules! dispatch {
    (|$isa:ident| $body:expr) => {
        $crate::simd::dispatch!($crate::simd::InstructionSet::best(), |$isa| $body)
    };
    ($set:expr, |$isa:ident| $body:expr) => {{
        use $crate::simd::{InstructionSet, Int8Dot};
        match $set {
            InstructionSet::Portable($isa) => $isa.enable(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2($isa) => $isa.enable(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx512Vnni($isa) => $isa.enable(
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "aarch64")]
            InstructionSet::NeonDot($isa) => $isa.enable(
                #[inline(always)]
                || $body,
            ),
        }
    }};
}
pub(crate) use dispatch;

impl InstructionSet {
    pub fn best() -> Self {
        #[cfg(test)]
        if let Some(forced) = crate::testing::FORCED_INSTRUCTION_SET.get() {
            return forced;
        }
        Self::available().last().unwrap_or(Self::Portable(GenericIsa::new()))
    }

    /// Slowest first. This is the only place that makes an instruction set.
    pub fn available() -> impl Iterator<Item = Self> {
        let candidates = [
            Some(Self::Portable(GenericIsa::new())),
            #[cfg(target_arch = "x86_64")]
            Avx2Isa::new().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Avx512Isa::new()
                .filter(|_| is_x86_feature_detected!("avx512vnni"))
                .map(Self::Avx512Vnni),
            #[cfg(target_arch = "aarch64")]
            ArmNeonIsa::new()
                .filter(|_| std::arch::is_aarch64_feature_detected!("dotprod"))
                .map(Self::NeonDot),
        ];
        candidates.into_iter().flatten()
    }

    /// How many `f32` fit in a vector.
    pub fn lanes(self) -> usize {
        dispatch!(self, |isa| isa.f32().len())
    }
}

/// Sums products of bytes, four to each 32-bit lane.
pub trait Int8Dot: Isa {
    /// The byte that stands for an input of zero: 128 where the instruction wants inputs unsigned.
    const ZERO: u8;

    /// Runs `kernel` with these instructions switched on in the compiler.
    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T;

    /// Adds to `sums`, in wrapping arithmetic and in a form that only [`Self::total`] can read.
    fn dot(self, sums: Self::I32, inputs: Self::I32, weights: Self::I32) -> Self::I32;

    #[inline(always)]
    fn total(self, sums: Self::I32) -> Self::I32 {
        sums
    }
}

impl Int8Dot for GenericIsa {
    const ZERO: u8 = 0;

    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
        kernel()
    }

    #[inline(always)]
    fn dot(self, sums: Self::I32, inputs: Self::I32, weights: Self::I32) -> Self::I32 {
        let (mut sums, inputs, weights) = (sums.to_array(), inputs.to_array(), weights.to_array());
        for lane in 0..sums.len() {
            for (x, w) in inputs[lane].to_le_bytes().into_iter().zip(weights[lane].to_le_bytes()) {
                sums[lane] += i32::from(x.cast_signed()) * i32::from(w.cast_signed());
            }
        }
        sums.into()
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::{Avx2Isa, Avx512Isa, Int8Dot};

    /// Keeps two 16-bit sums in each lane and widens them only at the end, which halves the
    /// multiplications. [`crate::matmul`] scales its blocks so that they cannot overflow.
    impl Int8Dot for Avx2Isa {
        const ZERO: u8 = 128;

        fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
            #[target_feature(enable = "avx2,fma,f16c")]
            fn enabled<T>(kernel: impl FnOnce() -> T) -> T {
                kernel()
            }
            // SAFETY: an `Avx2Isa` exists only on a processor with these features.
            unsafe { enabled(kernel) }
        }

        #[inline(always)]
        fn dot(self, sums: Self::I32, inputs: Self::I32, weights: Self::I32) -> Self::I32 {
            // SAFETY: as in `enable`.
            unsafe { _mm256_add_epi16(sums.0, _mm256_maddubs_epi16(inputs.0, weights.0)) }.into()
        }

        #[inline(always)]
        fn total(self, sums: Self::I32) -> Self::I32 {
            // SAFETY: as in `enable`.
            unsafe { _mm256_madd_epi16(sums.0, _mm256_set1_epi16(1)) }.into()
        }
    }

    impl Int8Dot for Avx512Isa {
        const ZERO: u8 = 128;

        fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
            #[target_feature(enable = "avx512f,avx512vl,avx512bw,avx512dq,avx512vnni,f16c")]
            fn enabled<T>(kernel: impl FnOnce() -> T) -> T {
                kernel()
            }
            // SAFETY: `InstructionSet::available` made `self`, having found all these features.
            unsafe { enabled(kernel) }
        }

        #[inline(always)]
        fn dot(self, sums: Self::I32, inputs: Self::I32, weights: Self::I32) -> Self::I32 {
            // SAFETY: as in `enable`.
            unsafe { _mm512_dpbusd_epi32(sums.0, inputs.0, weights.0) }.into()
        }
    }
}

#[cfg(target_arch = "aarch64")]
impl Int8Dot for ArmNeonIsa {
    const ZERO: u8 = 0;

    fn enable<T>(self, kernel: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "dotprod")]
        fn enabled<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        // SAFETY: `InstructionSet::available` made `self`, having found this feature.
        unsafe { enabled(kernel) }
    }

    #[inline(always)]
    fn dot(self, sums: Self::I32, inputs: Self::I32, weights: Self::I32) -> Self::I32 {
        use std::arch::aarch64::int32x4_t;

        // The intrinsic for this instruction is not yet stable.
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn sdot(mut sums: int32x4_t, inputs: int32x4_t, weights: int32x4_t) -> int32x4_t {
            // SAFETY: the instruction touches only the registers named.
            unsafe {
                std::arch::asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sums, in(vreg) inputs, in(vreg) weights,
                    options(pure, nomem, nostack),
                );
            }
            sums
        }
        // SAFETY: as in `enable`.
        unsafe { sdot(sums, inputs, weights) }
    }
}
