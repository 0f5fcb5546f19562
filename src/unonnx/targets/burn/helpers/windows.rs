/// A window along one axis: its number of taps, its stride, and the gap between taps.
type Window = (usize, usize, usize);

/// For each tap, the elements that it meets as the window slides along `axis`.
fn window_taps<const D: usize, K: Basic>(
    x: Tensor<D, K>,
    axis: usize,
    window: Window,
) -> impl Iterator<Item = Tensor<D, K>> {
    let (taps, stride, gap) = window;
    let reach = x.dims()[axis].saturating_sub((taps - 1) * gap);
    (0..taps).map(move |tap| x.clone().slice_dim(axis, s![tap * gap..tap * gap + reach; stride as isize]))
}

/// The sum of each window over the last axes.
pub fn window_sum<const D: usize, const N: usize>(x: Tensor<D>, windows: [Window; N]) -> Tensor<D> {
    (D - N..)
        .zip(windows)
        .fold(x, |x, (axis, window)| window_taps(x, axis, window).reduce(Tensor::add).unwrap())
}

/// The mean of each window over the last axes, in which the pads do not count.
pub fn window_mean<const D: usize, const N: usize>(
    x: Tensor<D>,
    windows: [Window; N],
    pads: [(usize, usize); N],
) -> Tensor<D> {
    let counts = window_sum(x.ones_like().pad(pads, 0), windows);
    window_sum(x.pad(pads, 0), windows) / counts.clamp_min(1)
}

/// The largest element of each window over the last axes.
pub fn window_max<const D: usize, const N: usize, K: Ordered>(
    x: Tensor<D, K>,
    windows: [Window; N],
) -> Tensor<D, K> {
    (D - N..)
        .zip(windows)
        .fold(x, |x, (axis, window)| window_taps(x, axis, window).reduce(Tensor::max_pair).unwrap())
}

/// The place of each element in the flattened tensor, and -1 in the pads of the last axes.
pub fn element_places<const D: usize, const N: usize, K: Basic>(
    x: Tensor<D, K>,
    column_major: bool,
    pads: [(usize, usize); N],
) -> Tensor<D, Int> {
    let mut order: [usize; D] = core::array::from_fn(|axis| axis);
    if column_major {
        order[D - N..].reverse();
    }
    let places = Tensor::arange(0..x.shape().num_elements() as i64, (&x.device(), DType::I64));
    places.reshape(order.map(|axis| x.dims()[axis])).permute(order).pad(pads, -1)
}

/// The first largest element of each window over the last axes, and its place.
pub fn window_argmax<const D: usize, const N: usize, K: Ordered>(
    x: Tensor<D, K>,
    places: Tensor<D, Int>,
    windows: [Window; N],
) -> (Tensor<D, K>, Tensor<D, Int>) {
    (D - N..D).zip(windows).rev().fold((x, places), |(x, places), (axis, window)| {
        let taps = window_taps(x, axis, window).zip(window_taps(places, axis, window));
        taps.reduce(|(best, best_place), (x, place)| {
            let wins = x.clone().greater(best.clone()) | best_place.clone().lower_scalar(0);
            (best.mask_where(wins.clone(), x), best_place.mask_where(wins, place))
        })
        .unwrap()
    })
}

/// The mean over `size` neighbouring channels, with zeros beyond the ends.
pub fn nearby_mean<const D: usize>(x: Tensor<D>, size: usize) -> Tensor<D> {
    let x = x.swap_dims(1, D - 1).pad([((size - 1) / 2, size / 2)], 0);
    window_sum(x, [(size, 1, 1)]).swap_dims(1, D - 1) / size as f64
}

/// `length` zeros, but for the values at their places.
pub fn scattered<const D: usize>(
    values: Tensor<D>,
    places: Tensor<D, Int>,
    length: i64,
) -> Tensor<1> {
    let zeros = Tensor::zeros([length], (&values.device(), values.dtype()));
    zeros.scatter(0, places.reshape([-1]), values.reshape([-1]), IndexingUpdateOp::Assign)
}

/// Cuts from the start and the end of each of the last axes. A negative amount adds zeros.
pub fn crop<const D: usize, const N: usize>(x: Tensor<D>, amounts: [(i64, i64); N]) -> Tensor<D> {
    let x = x.pad(amounts.map(|(start, end)| (-start.min(0) as usize, -end.min(0) as usize)), 0);
    (D - N..).zip(amounts).fold(x, |x, (axis, (start, end))| {
        let size = x.dims()[axis] as i64;
        x.slice_dim(axis, start.max(0)..size - end.max(0))
    })
}
