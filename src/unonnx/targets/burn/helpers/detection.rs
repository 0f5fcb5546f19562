/// Boxes as two corners, from their centres and sizes.
pub fn box_corners(boxes: Tensor<3>) -> Tensor<3> {
    let (centre, half) = (
        boxes.clone().slice_dim(2, ..2),
        boxes.slice_dim(2, 2..) / 2.0,
    );
    Tensor::cat(vec![centre.clone() - half.clone(), centre + half], 2)
}

/// The intersection over the union, or 0 for boxes that do not meet.
fn box_overlap(a: &[f32], b: &[f32]) -> f32 {
    let ends = |corners: &[f32], i: usize| {
        (
            corners[i].min(corners[i + 2]),
            corners[i].max(corners[i + 2]),
        )
    };
    let area = |corners: &[f32]| ((corners[2] - corners[0]) * (corners[3] - corners[1])).abs();
    let shared =
        |i: usize| (ends(a, i).1.min(ends(b, i).1) - ends(a, i).0.max(ends(b, i).0)).max(0.0);
    let common = shared(0) * shared(1);
    if common > 0.0 {
        common / (area(a) + area(b) - common)
    } else {
        0.0
    }
}

/// Rows of (image, class, box): the best boxes that overlap no better one. It runs on the host.
pub fn non_max_suppression(
    boxes: Tensor<3>,
    scores: Tensor<3>,
    most_per_class: i64,
    max_overlap: f64,
    min_score: Option<f64>,
) -> Tensor<2, Int> {
    let ([_, classes, count], device) = (scores.dims(), scores.device());
    let [boxes, scores] = [boxes, scores].map(|x| x.into_data().iter::<f32>().collect::<Vec<_>>());
    let mut rows: Vec<i64> = Vec::new();
    for (row, scores) in scores.chunks(count.max(1)).enumerate() {
        let corners = |i: usize| &boxes[(row / classes * count + i) * 4..][..4];
        let is_candidate = |&i: &usize| min_score.is_none_or(|least| scores[i] > least as f32);
        let mut order: Vec<usize> = (0..count).filter(is_candidate).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<usize> = Vec::new();
        for i in order {
            let is_clear =
                |&better: &usize| box_overlap(corners(i), corners(better)) <= max_overlap as f32;
            if (kept.len() as i64) < most_per_class && kept.iter().all(is_clear) {
                kept.push(i);
                rows.extend([row / classes, row % classes, i].map(|n| n as i64));
            }
        }
    }
    let shape = [rows.len() / 3, 3];
    Tensor::from_data(TensorData::new(rows, shape), (&device, DType::I64))
}

/// One axis of a region, cut into `bins` that are each sampled bilinearly.
fn pool_region(
    x: Tensor<4>,
    dim: usize,
    (start, length): (f32, f32),
    bins: usize,
    samples: i64,
    max: bool,
) -> Tensor<4> {
    let (size, width) = (x.dims()[dim] as i64, length / bins as f32);
    let samples = if samples > 0 {
        samples
    } else {
        ceil(width.into())
    };
    let (mut indices, mut weights) = (Vec::new(), Vec::new());
    for bin in 0..bins {
        for sample in 0..samples.max(1) {
            let at =
                start + bin as f32 * width + (sample as f32 + 0.5) * width / samples.max(1) as f32;
            let counts = samples > 0 && (-1.0..=size as f32).contains(&at);
            let (at, share) = (
                at.clamp(0.0, size as f32 - 1.0),
                if max { 1.0 } else { 1.0 / samples as f32 },
            );
            let rest = at - at as i64 as f32;
            indices.extend([at as i64, edge_index(at as i64 + 1, size)]);
            weights
                .extend([1.0 - rest, rest].map(|weight| if counts { weight * share } else { 0.0 }));
        }
    }
    let weights = Tensor::from_data(weights.as_slice(), (&x.device(), x.dtype()));
    let taps = 2 * samples.max(1) as usize;
    let terms = (select_at(x, dim, indices) * along(weights, dim)).unfold::<5, _>(dim, taps, taps);
    if max {
        terms.max_dim(4)
    } else {
        terms.sum_dim(4)
    }
    .squeeze_dim(4)
}

/// Each box (x1, y1, x2, y2) of its image, pooled to `output`. The boxes are read on the host.
pub fn roi_align(
    x: Tensor<4>,
    boxes: Tensor<2>,
    images: Tensor<1, Int>,
    output: [usize; 2],
    samples: i64,
    half_pixel: bool,
    max: bool,
) -> Tensor<4> {
    let boxes: Vec<f32> = boxes.into_data().iter().collect();
    let mut regions = vec![Tensor::empty(
        [0, x.dims()[1], output[0], output[1]],
        (&x.device(), x.dtype()),
    )];
    for (corners, image) in boxes.chunks(4).zip(images.into_data().iter::<i64>()) {
        let extent = |i: usize| match half_pixel {
            true => (
                corners[i] - 0.5,
                (corners[i + 2] - 0.5) - (corners[i] - 0.5),
            ),
            false => (corners[i], (corners[i + 2] - corners[i]).max(1.0)),
        };
        let rows = pool_region(
            x.clone().narrow(0, image as usize, 1),
            2,
            extent(1),
            output[0],
            samples,
            max,
        );
        regions.push(pool_region(rows, 3, extent(0), output[1], samples, max));
    }
    Tensor::cat(regions, 0)
}
