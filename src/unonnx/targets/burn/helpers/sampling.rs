/// The pixels around each coordinate along one axis, with their weights.
pub type Taps = Vec<(Tensor<3>, Tensor<3>)>;

pub fn nearest_taps(at: Tensor<3>) -> Taps {
    vec![(at.clone().round(), at.ones_like())]
}

pub fn linear_taps(at: Tensor<3>) -> Taps {
    let low = at.clone().floor();
    let rest = at - low.clone();
    vec![(low.clone(), -rest.clone() + 1.0), (low + 1.0, rest)]
}

pub fn cubic_taps(at: Tensor<3>) -> Taps {
    let tap = |offset: i32| {
        let pixel = at.clone().floor() + offset;
        let d = (at.clone() - pixel.clone()).abs();
        let weight = match offset {
            0 | 1 => (d.clone() * 1.25 - 2.25) * d.square() + 1.0,
            _ => (((d.clone() - 5.0) * d.clone() + 8.0) * d - 4.0) * -0.75,
        };
        (pixel, weight)
    };
    (-1..3).map(tap).collect()
}

/// Pixels outside stay there, and count as zeros.
pub fn zeros_outside(pixel: Tensor<3>, _size: f64, _align_corners: bool) -> Tensor<3> {
    pixel
}

pub fn border_outside(pixel: Tensor<3>, size: f64, _align_corners: bool) -> Tensor<3> {
    pixel.clamp(0.0, size - 1.0)
}

pub fn reflection_outside(pixel: Tensor<3>, size: f64, align_corners: bool) -> Tensor<3> {
    let (period, shift) = if align_corners {
        ((2.0 * size - 2.0).max(1.0), 0.0)
    } else {
        (2.0 * size, 1.0)
    };
    (pixel.clone() % period).min_pair((-pixel - shift) % period)
}

/// Samples `x` at the points of `grid`, whose coordinates run from -1 to 1, the last axis first.
pub fn grid_sample<const D: usize>(
    x: Tensor<D>,
    grid: Tensor<D>,
    taps: fn(Tensor<3>) -> Taps,
    outside: fn(Tensor<3>, f64, bool) -> Tensor<3>,
    align_corners: bool,
) -> Tensor<D> {
    let (old, mut dims) = (x.dims(), x.dims());
    dims[2..].copy_from_slice(&grid.dims()[1..D - 1]);
    let points = grid.flatten::<3>(1, D - 2).swap_dims(1, 2);
    let sampled = Shape::new([dims[0], dims[1], points.dims()[2]]);
    let start = Tensor::<3, Int>::zeros([1, 1, 1], (&x.device(), DType::I64));
    let mut corners = vec![(
        start,
        Tensor::<3>::ones([1, 1, 1], (&x.device(), points.dtype())),
    )];
    for (axis, &size) in old[2..].iter().enumerate() {
        let (at, length) = (points.clone().slice_dim(1, D - 3 - axis) + 1.0, size as f64);
        let at = if align_corners {
            at / 2.0 * (length - 1.0)
        } else {
            (at * length - 1.0) / 2.0
        };
        let mut next = Vec::new();
        for (pixel, weight) in taps(at) {
            let pixel = outside(pixel, length, align_corners).cast(IntDType::I64);
            let inside = pixel.clone().clamp(0, size as i64 - 1);
            let weight = weight.mask_fill(pixel.not_equal(inside.clone()), 0.0);
            for (index, product) in &corners {
                next.push((
                    index.clone() * size as i64 + inside.clone(),
                    product.clone() * weight.clone(),
                ));
            }
        }
        corners = next;
    }
    let x = x.flatten::<3>(2, -1);
    let zeros = Tensor::zeros(sampled.clone(), (&x.device(), x.dtype()));
    let sum = corners.into_iter().fold(zeros, |sum, (index, weight)| {
        sum + x.clone().gather(2, index.expand(sampled.clone())) * weight.cast(x.dtype())
    });
    reshape(sum, dims)
}
