/// `f64::floor`, which `no_std` lacks.
pub fn floor(x: f64) -> i64 {
    x as i64 - i64::from((x as i64 as f64) > x)
}

pub fn ceil(x: f64) -> i64 {
    -floor(-x)
}

/// `Tensor::arange_step` with a step of either sign.
pub fn int_range(start: i64, limit: i64, step: i64, options: (&Device, DType)) -> Tensor<1, Int> {
    let count = (limit - start + step - step.signum()) / step;
    Tensor::arange(0..count, options) * step + start
}

/// From `start` up to but without `limit`.
pub fn float_range(
    start: f64,
    limit: f64,
    step: f64,
    (device, dtype): (&Device, DType),
) -> Tensor<1> {
    // The length depends on how the type rounds the distance.
    let round = |x: f64| {
        if dtype == DType::F64 {
            x
        } else {
            x as f32 as f64
        }
    };
    let (start, step) = (round(start), round(step));
    let count = ceil(round(round(limit) - start) / step);
    let values: Vec<f64> = (0..count).map(|i| start + i as f64 * step).collect();
    Tensor::from_data(values.as_slice(), (device, dtype))
}
