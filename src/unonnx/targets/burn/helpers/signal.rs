/// The Fourier transform of any length, as a product with its matrix in f64.
/// The last axis holds real parts, then imaginary ones if there are any.
pub fn dft<const D: usize>(
    x: Tensor<D>,
    axis: i64,
    length: Option<i64>,
    inverse: bool,
    onesided: bool,
) -> Tensor<D> {
    let (dim, device, dtype) = (position(axis, D), x.device(), x.dtype());
    let (given, to_real) = (x.dims()[dim] as i64, inverse && onesided);
    let length = length.unwrap_or(if to_real { 2 * (given - 1) } else { given });
    let inputs = given.min(if to_real { length / 2 + 1 } else { length });
    let outputs = if onesided && !inverse {
        length / 2 + 1
    } else {
        length
    };
    let steps = |count: i64, dim: usize| {
        along::<D, _>(Tensor::arange(0..count, (&device, DType::I64)), dim)
    };
    let turns =
        (steps(outputs, D - 2) * steps(inputs, D - 1) % length).cast(FloatDType::F64) / length;
    let angles = turns
        * if inverse {
            core::f64::consts::TAU
        } else {
            -core::f64::consts::TAU
        };
    let mut x = x
        .cast(DType::F64)
        .slice_dim(dim, ..inputs)
        .swap_dims(dim, D - 2);
    if to_real {
        // Each frequency also stands for its mirror image, unless it is its own.
        x = x * ((steps(inputs, D - 2) * 2 % length).sign() + 1).cast(FloatDType::F64);
    }
    if x.dims()[D - 1] == 1 {
        x = Tensor::cat(vec![x.clone(), x.zeros_like()], D - 1);
    }
    let times_i = Tensor::cat(
        vec![
            -x.clone().slice_dim(D - 1, 1),
            x.clone().slice_dim(D - 1, 0),
        ],
        D - 1,
    );
    let y = matmul(angles.clone().cos(), x) + matmul(angles.sin(), times_i);
    let y = if to_real { y.slice_dim(D - 1, 0) } else { y };
    (y / if inverse { length } else { 1 })
        .swap_dims(dim, D - 2)
        .cast(dtype)
}
