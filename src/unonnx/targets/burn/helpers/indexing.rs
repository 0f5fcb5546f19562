/// Negative indices count from the end of an axis of this size.
pub fn from_start<const D: usize>(indices: Tensor<D, Int>, size: usize) -> Tensor<D, Int> {
    let negative = indices.clone().lower_scalar(0);
    indices.clone().mask_where(negative, indices + size as i64)
}

/// `Tensor::take` with negative indices, and for empty tensors.
pub fn take<const R: usize, const D: usize, const I: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
    indices: Tensor<I, Int>,
) -> Tensor<R, K> {
    let old = x.dims();
    let dims = [&old[..dim], &indices.dims(), &old[dim + 1..]].concat();
    let taken = x.select(dim, from_start(indices, old[dim]).flatten(0, -1));
    reshape(taken, Shape::from(dims).dims())
}

/// The part of `x` that `indices` reaches: on the other axes they may be shorter than it.
fn reach<const D: usize>(
    dim: usize,
    size: usize,
    indices: &Tensor<D, Int>,
) -> [core::ops::Range<usize>; D] {
    let mut ranges = indices.dims().map(|size| 0..size);
    ranges[dim] = 0..size;
    ranges
}

/// `Tensor::gather` with negative indices.
pub fn gather<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
    indices: Tensor<D, Int>,
) -> Tensor<D, K> {
    let size = x.dims()[dim];
    x.slice(reach(dim, size, &indices))
        .gather(dim, from_start(indices, size))
}

/// `Tensor::scatter` with negative indices.
pub fn scatter<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
    indices: Tensor<D, Int>,
    values: Tensor<D, K>,
    update: IndexingUpdateOp,
) -> Tensor<D, K> {
    let size = x.dims()[dim];
    let part = reach(dim, size, &indices);
    let updated =
        x.clone()
            .slice(part.clone())
            .scatter(dim, from_start(indices, size), values, update);
    x.slice_assign(part, updated)
}

/// `x` as rows, and the row that each vector along the last axis of `indices` points to.
fn indexed_rows<const D: usize, const I: usize, K: Basic>(
    x: Tensor<D, K>,
    indices: Tensor<I, Int>,
    batch_dims: usize,
) -> (Tensor<2, K>, Tensor<1, Int>) {
    let (dims, shape) = (x.dims(), indices.dims());
    let (indexed, rest) = dims.split_at(batch_dims + shape[I - 1]);
    let count: usize = shape[..I - 1].iter().product();
    let per_batch: usize = shape[batch_dims..I - 1].iter().product();
    let indices = reshape(indices.cast(DType::I64), [count, shape[I - 1]]);
    let mut rows =
        Tensor::arange(0..count as i64, (&x.device(), DType::I64)) / per_batch.max(1) as i64;
    for (column, &size) in indexed[batch_dims..].iter().enumerate() {
        rows = rows * size as i64 + from_start(indices.clone().select_dim(1, column), size);
    }
    (
        reshape(x, [indexed.iter().product(), rest.iter().product()]),
        rows,
    )
}

/// `Tensor::gather_nd` with negative indices, and with leading axes that both tensors share.
pub fn gather_nd<const R: usize, const D: usize, const I: usize, K: Basic>(
    x: Tensor<D, K>,
    indices: Tensor<I, Int>,
    batch_dims: usize,
) -> Tensor<R, K> {
    let shape = indices.dims();
    let mut dims = [&shape[..I - 1], &x.dims()[batch_dims + shape[I - 1]..]].concat();
    dims.resize(R, 1);
    let (x, rows) = indexed_rows(x, indices, batch_dims);
    reshape(x.select(0, rows), Shape::from(dims).dims())
}

/// `Tensor::scatter_nd` with negative, repeated or no indices.
pub fn scatter_nd<const D: usize, const I: usize, const V: usize, K: Basic>(
    x: Tensor<D, K>,
    indices: Tensor<I, Int>,
    values: Tensor<V, K>,
    update: IndexingUpdateOp,
) -> Tensor<D, K> {
    let dims = x.dims();
    let (x, rows) = indexed_rows(x, indices, 0);
    let values = reshape(values, [rows.dims()[0], x.dims()[1]]);
    reshape(x.select_assign(0, rows, values, update), dims)
}

/// Writes `values` into `cache` along `dim`, each sample of the batch from its own start.
pub fn write_cache<const D: usize, K: Basic>(
    cache: Tensor<D, K>,
    dim: usize,
    starts: Tensor<1, Int>,
    values: Tensor<D, K>,
    circular: bool,
) -> Tensor<D, K> {
    let steps = Tensor::arange(0..values.dims()[dim] as i64, (&cache.device(), DType::I64));
    let mut indices = along::<D, _>(starts, 0) + along(steps, dim);
    if circular {
        indices = indices % cache.dims()[dim] as i64;
    }
    cache.scatter(
        dim,
        indices.expand(values.shape()),
        values,
        IndexingUpdateOp::Assign,
    )
}

/// `Tensor::triu` or `tril` for any diagonal, and for bools and empty tensors.
pub fn triangle<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    diagonal: i64,
    upper: bool,
) -> Tensor<D, K> {
    let steps = |dim: usize| {
        along(
            Tensor::arange(0..x.dims()[dim] as i64, (&x.device(), DType::I64)),
            dim,
        )
    };
    let offsets: Tensor<D, Int> = steps(D - 1) - steps(D - 2);
    let cleared = if upper {
        offsets.lower_scalar(diagonal)
    } else {
        offsets.greater_scalar(diagonal)
    };
    x.mask_fill(cleared, 0)
}

/// A vector laid along one axis, for broadcasting.
pub fn along<const D: usize, K: Basic>(vector: Tensor<1, K>, dim: usize) -> Tensor<D, K> {
    let mut dims = [1; D];
    dims[dim] = vector.dims()[0];
    reshape(vector, dims)
}

/// The `k` largest or smallest values and their indices. Of equal values the first comes first.
pub fn top_k<const D: usize, K: Ordered>(
    x: Tensor<D, K>,
    k: usize,
    dim: usize,
    largest: bool,
) -> (Tensor<D, K>, Tensor<D, Int>) {
    let size = x.dims()[dim];
    assert!(k <= size, "cannot take {k} of {size} values");
    let (sorted, order) = match largest {
        true => x.clone().sort_descending_with_indices(dim),
        false => x.clone().sort_with_indices(dim),
    };
    // Burn's sort is not stable: number the runs of equal values, then sort by run and index.
    let runs = sorted
        .clone()
        .not_equal(sorted.roll_dim(1, dim))
        .cast(IntDType::I64)
        .cumsum(dim);
    let keys = runs * size as i64 + order.cast(DType::I64);
    let indices = keys.sort(dim).slice_dim(dim, ..k) % size.max(1) as i64;
    (x.gather(dim, indices.clone()), indices)
}
