/// `Tensor::max_dims` or `min_dims` as `reduce`, but an empty axis gives `identity`.
pub fn reduce_or<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axes: &[i64],
    reduce: fn(Tensor<D, K>, &[i64]) -> Tensor<D, K>,
    identity: impl Element,
) -> Tensor<D, K> {
    let mut dims = x.dims();
    if !dims.contains(&0) {
        return reduce(x, axes);
    }
    for &axis in axes {
        dims[position(axis, D)] = 1;
    }
    Tensor::<1, K>::from_data([identity], (&x.device(), x.dtype())).expand(Shape::new(dims))
}

/// What to subtract so that `exp` cannot overflow: the maximum, or 0 where there is no finite one.
pub fn finite_max<const D: usize>(x: Tensor<D>, axes: &[i64]) -> Tensor<D> {
    let top = reduce_or(x.detach(), axes, Tensor::max_dims, 0.0);
    top.clone().mask_fill(top.is_inf(), 0.0)
}

pub fn log_sum_exp<const D: usize>(x: Tensor<D>, axes: &[i64]) -> Tensor<D> {
    let top = finite_max(x.clone(), axes);
    (x - top.clone()).exp().sum_dims(axes).log() + top
}

/// A running sum or product, by `Tensor::cumsum` or `cumprod` as `scan`.
/// With `first`, each element is left out of its own result, so the results start with that value.
pub fn accumulate<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: i64,
    scan: fn(Tensor<D, K>, usize) -> Tensor<D, K>,
    first: Option<i32>,
    reverse: bool,
) -> Tensor<D, K> {
    let dim = position(axis, D);
    let orient = |x: Tensor<D, K>| if reverse { x.flip([dim]) } else { x };
    let mut x = orient(x);
    if let Some(first) = first {
        let head = x.clone().slice_dim(dim, ..1).full_like(first);
        x = Tensor::cat(vec![head, x.slice_dim(dim, ..-1)], dim);
    }
    orient(scan(x, dim))
}

/// The determinant of each matrix in the last two axes, by elimination with the largest pivot.
pub fn determinant<const R: usize, const D: usize>(x: Tensor<D>) -> Tensor<R> {
    let (dims, device, dtype) = (x.dims(), x.device(), x.dtype());
    let (count, n) = (dims[..D - 2].iter().product(), dims[D - 1]);
    let mut rest = reshape(x, [count, n, n]);
    let mut product = Tensor::<3>::ones([count, 1, 1], (&device, dtype));
    for size in (1..=n).rev() {
        let best = rest
            .clone()
            .slice_dim(2, 0)
            .abs()
            .argmax(1)
            .cast(DType::I64);
        let row = rest.clone().gather(1, best.clone().repeat_dim(2, size));
        let pivot = row.clone().slice_dim(2, 0);
        product = product
            * pivot
                .clone()
                .mask_where(best.clone().bool(), -pivot.clone());
        // The first row takes the place of the pivot's, which flips the sign unless it is that row.
        let rows = Tensor::arange(0..size as i64, (&device, DType::I64));
        rest = rest
            .clone()
            .mask_where(along(rows, 1).equal(best), rest.slice_dim(1, 0))
            .slice_dim(1, 1..);
        let factors =
            rest.clone().slice_dim(2, 0) / pivot.clone().mask_fill(pivot.equal_scalar(0), 1.0);
        rest = (rest - factors * row).slice_dim(2, 1..);
    }
    reshape(
        product,
        core::array::from_fn(|axis| if D > 2 { dims[axis] } else { 1 }),
    )
}
