/// The slices along `axis`, without that axis.
pub fn unstack<const D: usize, const R: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
) -> Vec<Tensor<R, K>> {
    let dims = x.dims();
    let shape = core::array::from_fn(|i| if D == 1 { 1 } else { dims[i + (i >= axis) as usize] });
    (0..dims[axis]).map(|i| reshape(x.clone().slice_dim(axis, i), shape)).collect()
}

/// `Tensor::stack` for tensors that may be empty.
pub fn stack<const R: usize, const D: usize, K: Basic>(
    items: Vec<Tensor<D, K>>,
    axis: i64,
) -> Tensor<R, K> {
    Tensor::cat(items.into_iter().map(|item| unsqueeze(item, &[axis])).collect(), axis)
}

/// Pieces of the given lengths along `axis`.
pub fn pieces_of_lengths<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    lengths: &[i64],
) -> Vec<Tensor<D, K>> {
    let mut end = 0;
    let piece = |&length: &i64| {
        end += length;
        x.clone().slice_dim(axis, end - length..end)
    };
    lengths.iter().map(piece).collect()
}

/// Pieces of one length along `axis`. The last may be shorter.
pub fn pieces_of_length<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    length: i64,
) -> Vec<Tensor<D, K>> {
    let (size, length) = (x.dims()[axis], length as usize);
    (0..size)
        .step_by(length)
        .map(|start| x.clone().slice_dim(axis, start..size.min(start + length)))
        .collect()
}

/// A negative position counts from the end.
fn place_in(length: usize, position: i64) -> usize {
    (if position < 0 { position + length as i64 } else { position }) as usize
}

/// The item at a position that may be negative.
pub fn item_at<T: Clone>(items: &[T], position: i64) -> T {
    items[place_in(items.len(), position)].clone()
}

/// The items with one more, by default at the end.
pub fn with_item<T>(mut items: Vec<T>, item: T, position: Option<i64>) -> Vec<T> {
    items.insert(position.map_or(items.len(), |position| place_in(items.len(), position)), item);
    items
}

/// The items but one.
pub fn without_item<T>(mut items: Vec<T>, position: i64) -> Vec<T> {
    items.remove(place_in(items.len(), position));
    items
}
