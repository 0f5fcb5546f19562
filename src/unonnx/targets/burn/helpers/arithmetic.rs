/// The larger of each pair, or NaN where either is NaN.
pub fn maximum<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let replaced = a.clone().lower(b.clone()) | b.clone().is_nan();
    a.mask_where(replaced, b)
}

/// The smaller of each pair, or NaN where either is NaN.
pub fn minimum<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let replaced = a.clone().greater(b.clone()) | b.clone().is_nan();
    a.mask_where(replaced, b)
}

/// `Tensor::sign`, but NaN stays NaN.
pub fn sign<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    x.clone().sign().mask_fill(x.is_nan(), f64::NAN)
}

/// The exact remainder with the sign of `a`. `Tensor::fmod` loses digits for large quotients.
pub fn float_fmod<const D: usize>(a: Tensor<D>, b: Tensor<D>) -> Tensor<D> {
    let rest = a.clone().abs() % b.abs();
    rest.clone().mask_where(a.lower_scalar(0), -rest)
}

/// The remainder with the sign of `a`.
pub fn int_fmod<const D: usize>(a: Tensor<D, Int>, b: Tensor<D, Int>) -> Tensor<D, Int> {
    let rest = a.clone() % b.clone();
    let flipped = (a.lower_scalar(0) ^ b.clone().lower_scalar(0)) & rest.clone().bool();
    let excess = rest.zeros_like().mask_where(flipped, b);
    rest - excess
}

/// A negative exponent gives the reciprocal, rounded toward zero.
pub fn int_pow<const D: usize>(base: Tensor<D, Int>, exponent: Tensor<D, Int>) -> Tensor<D, Int> {
    let dtype = base.dtype();
    let (base, exponent) = (base.cast(DType::I64), exponent.cast(DType::I64));
    let vanishes = exponent.clone().lower_scalar(0) & base.clone().abs().greater_scalar(1);
    base.powi(exponent.abs()).mask_fill(vanishes, 0).cast(dtype)
}

/// A shift by the type's width or more gives 0. Burn's own wraps the amount.
pub fn shift_left<const D: usize>(x: Tensor<D, Int>, by: Tensor<D, Int>) -> Tensor<D, Int> {
    let too_far = exceeds_width(by.clone());
    x.bitwise_left_shift(by).mask_fill(too_far, 0)
}

/// A shift by the type's width or more leaves only the sign. Burn's own wraps the amount.
pub fn shift_right<const D: usize>(x: Tensor<D, Int>, by: Tensor<D, Int>) -> Tensor<D, Int> {
    let sign = x.clone().clamp_max(0).sign();
    x.bitwise_right_shift(by.clone())
        .mask_where(exceeds_width(by), sign)
}

fn exceeds_width<const D: usize>(shift: Tensor<D, Int>) -> Tensor<D, Bool> {
    let bits = 8 * shift.dtype().size() as i64;
    shift.clone().lower_scalar(0) | shift.greater_equal_scalar(bits)
}

/// `exp(x) - 1`, accurate near zero.
pub fn expm1<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    let small = x.clone().clamp(-1.0, 1.0);
    let near_zero = (small.clone() / 2.0).tanh() * (small.exp() + 1.0);
    (x.clone().exp() - 1.0).mask_where(x.abs().lower_scalar(1.0), near_zero)
}

/// The same bits as another type of the same width.
pub fn bit_cast<To: Basic, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dtype: DType,
) -> Tensor<D, To> {
    let (shape, device) = (x.shape(), x.device());
    let data = TensorData::from_bytes_vec(x.into_data().as_bytes().to_vec(), shape, dtype);
    Tensor::from_data(data, (&device, dtype))
}
