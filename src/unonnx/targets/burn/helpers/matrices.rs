/// `Tensor::matmul` for tensors that may be empty, on which Burn's CPU backend can crash.
pub fn matmul<const D: usize, K: Numeric>(a: Tensor<D, K>, b: Tensor<D, K>) -> Tensor<D, K> {
    let (left, right) = (a.dims(), b.dims());
    if !left.contains(&0) && !right.contains(&0) {
        return a.matmul(b);
    }
    let is_from_right = |axis: usize| axis == D - 1 || (axis < D - 2 && left[axis] == 1);
    let dims: [usize; D] = core::array::from_fn(|axis| {
        if is_from_right(axis) {
            right[axis]
        } else {
            left[axis]
        }
    });
    Tensor::zeros(dims, (&a.device(), a.dtype()))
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
