/// The distinct slices along `dim`, compared on the host as `E`; where each first occurs; which of
/// them each slice is; and how often each occurs.
pub fn unique<E: Element + PartialOrd, const D: usize, K: Basic>(
    x: Tensor<D, K>,
    dim: usize,
    sorted: bool,
) -> (Tensor<D, K>, Tensor<1, Int>, Tensor<1, Int>, Tensor<1, Int>) {
    let (count, device) = (x.dims()[dim], x.device());
    let items: Vec<E> = x.clone().movedim(dim, 0).into_data().iter().collect();
    let row = |i: usize| &items[i * items.len() / count..(i + 1) * items.len() / count];
    let is_nan = |item: &E| item.partial_cmp(item).is_none();
    let compare = |(a, b): (&E, &E)| a.partial_cmp(b).unwrap_or(is_nan(a).cmp(&is_nan(b)));
    let order_of = |a: usize, b: usize| {
        row(a)
            .iter()
            .zip(row(b))
            .map(compare)
            .find(|order| order.is_ne())
    };
    let mut order: Vec<usize> = (0..count).collect();
    order.sort_by(|&a, &b| order_of(a, b).unwrap_or(core::cmp::Ordering::Equal));
    let mut groups: Vec<&[usize]> = order.chunk_by(|&a, &b| order_of(a, b).is_none()).collect();
    if !sorted {
        groups.sort_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; count];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&i| inverse[i] = number as i64);
    }
    let firsts: Vec<i64> = groups.iter().map(|group| group[0] as i64).collect();
    let counts = groups.iter().map(|group| group.len() as i64).collect();
    let vector = |items: Vec<i64>| Tensor::from_data(items.as_slice(), (&device, DType::I64));
    (
        select_at(x, dim, firsts.clone()),
        vector(firsts),
        vector(inverse),
        vector(counts),
    )
}
