/// A negative axis or index counts from the end.
pub fn position(index: i64, length: usize) -> usize {
    let found = if index < 0 {
        index + length as i64
    } else {
        index
    };
    assert!(
        (0..length as i64).contains(&found),
        "{index} is out of range for {length} items"
    );
    found as usize
}

/// `Tensor::reshape` for tensors that may be empty: it takes 0 to mean "as before".
pub fn reshape<const R: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dims: [usize; R],
) -> Tensor<R, K> {
    if dims.contains(&0) && x.dims().contains(&0) {
        return Tensor::empty(dims, (&x.device(), x.dtype()));
    }
    assert!(
        !dims.contains(&0),
        "cannot reshape {:?} to {dims:?}",
        x.dims()
    );
    x.reshape(dims)
}

/// A size of -1 takes what is left, and 0 keeps the axis as it is unless `allow_zero`.
pub fn reshape_to<const R: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    shape: &[i64],
    allow_zero: bool,
) -> Tensor<R, K> {
    let old = x.dims();
    let mut dims: [usize; R] = core::array::from_fn(|axis| match shape[axis] {
        -1 => 1,
        0 if !allow_zero => old[axis],
        size => usize::try_from(size).expect("a size cannot be negative"),
    });
    if let Some(axis) = shape.iter().position(|&size| size == -1) {
        dims[axis] = old.iter().product::<usize>() / dims.iter().product::<usize>();
    }
    reshape(x, dims)
}

/// Adds axes of size 1, at positions of the result. The tensor may be empty.
pub fn unsqueeze<const R: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axes: &[i64],
) -> Tensor<R, K> {
    let mut dims = [1; R];
    let kept = (0..R).filter(|&axis| axes.iter().all(|&new| position(new, R) != axis));
    for (axis, size) in kept.zip(x.dims()) {
        dims[axis] = size;
    }
    reshape(x, dims)
}

/// Broadcasts both ways: a size of 1 in `shape` keeps the tensor's own.
pub fn broadcast<const R: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    shape: &[i64],
) -> Tensor<R, K> {
    let mut dims = [1; R];
    dims[R - D..].copy_from_slice(&x.dims());
    for (dim, &size) in dims[R - shape.len()..].iter_mut().zip(shape) {
        if size != 1 {
            *dim = usize::try_from(size).expect("a size cannot be negative");
        }
    }
    x.expand(Shape::new(dims))
}

/// Parts of these sizes, empty ones included.
pub fn split<const N: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    sizes: [i64; N],
    dim: usize,
) -> [Tensor<D, K>; N] {
    let sizes = sizes.map(|size| usize::try_from(size).expect("a size cannot be negative"));
    assert_eq!(
        sizes.iter().sum::<usize>(),
        x.dims()[dim],
        "the sizes of the parts must add up"
    );
    let mut end = 0;
    sizes.map(|size| {
        end += size;
        x.clone().slice_dim(dim, end - size..end)
    })
}

/// Exactly `N` equal parts. The last ones may be short or empty.
pub fn chunk<const N: usize, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
) -> [Tensor<D, K>; N] {
    let size = x.dims()[dim].div_ceil(N);
    core::array::from_fn(|part| x.clone().slice_dim(dim, part * size..(part + 1) * size))
}

/// Bounds count from the end when negative, and are clamped. A negative step walks down from `start`.
pub fn slice<const D: usize, K: Basic>(
    mut x: Tensor<D, K>,
    starts: &[i64],
    ends: &[i64],
    axes: &[i64],
    steps: &[i64],
) -> Tensor<D, K> {
    for (i, &axis) in axes.iter().enumerate() {
        let dim = position(axis, D);
        let size = x.dims()[dim] as i64;
        let [start, end] =
            [starts[i], ends[i]].map(|bound| if bound < 0 { bound + size } else { bound });
        let (low, high) = match steps[i] > 0 {
            true => (start.clamp(0, size), end.clamp(0, size)),
            false => (
                end.max(-1).min(size - 1) + 1,
                start.max(0).min(size - 1) + 1,
            ),
        };
        let step = steps[i].clamp(-size - 1, size + 1) as isize;
        x = x.slice_dim(dim, s![low..high; step]);
    }
    x
}

/// `pads` holds what goes before each of `axes`, then what goes after. A negative amount crops.
pub fn pad_constant<const D: usize, K: Basic>(
    mut x: Tensor<D, K>,
    pads: &[i64],
    axes: &[i64],
    value: Tensor<1, K>,
) -> Tensor<D, K> {
    for (i, &axis) in axes.iter().enumerate() {
        let (dim, before, after) = (position(axis, D), pads[i], pads[axes.len() + i]);
        let length = x.dims()[dim] as i64 + before + after;
        let border = |amount: i64| {
            let mut dims = x.dims();
            dims[dim] = amount.max(0) as usize;
            value.clone().expand(Shape::new(dims))
        };
        let (first, last, start) = (border(before), border(after), (-before).max(0));
        x = Tensor::cat(vec![first, x, last], dim).slice_dim(dim, start..start + length);
    }
    x
}

/// Pads with the tensor's own elements: `source` maps an index and the size of its axis to one inside.
pub fn pad_from<const D: usize, K: Basic>(
    mut x: Tensor<D, K>,
    pads: &[i64],
    axes: &[i64],
    source: fn(i64, i64) -> i64,
) -> Tensor<D, K> {
    for (i, &axis) in axes.iter().enumerate() {
        let (dim, before, after) = (position(axis, D), pads[i], pads[axes.len() + i]);
        if before != 0 || after != 0 {
            let (start, size) = (
                (-before).max(0),
                x.dims()[dim] as i64 + before.min(0) + after.min(0),
            );
            let indices =
                (-before.max(0)..size + after.max(0)).map(|index| start + source(index, size));
            x = select_at(x, dim, indices.collect());
        }
    }
    x
}

pub fn edge_index(index: i64, size: i64) -> i64 {
    index.clamp(0, size - 1)
}

pub fn reflect_index(index: i64, size: i64) -> i64 {
    let period = (2 * size - 2).max(1);
    index.rem_euclid(period).min((-index).rem_euclid(period))
}

pub fn wrap_index(index: i64, size: i64) -> i64 {
    index.rem_euclid(size)
}

/// `Tensor::select` with indices that were computed on the host.
pub fn select_at<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
    indices: Vec<i64>,
) -> Tensor<D, K> {
    let indices = Tensor::from_data(indices.as_slice(), (&x.device(), DType::I64));
    x.select(dim, indices)
}
