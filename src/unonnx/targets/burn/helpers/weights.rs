/// A weight that is trained. It is zero until it is loaded.
pub fn parameter<const D: usize>(shape: [usize; D], options: (&Device, DType)) -> Param<Tensor<D>> {
    Param::from_tensor(Tensor::zeros(shape, options))
}

/// A stored tensor that is not trained.
pub fn buffer<const D: usize>(shape: [usize; D], options: (&Device, DType)) -> Param<Tensor<D>> {
    Param::initialized(ParamId::new(), Tensor::zeros(shape, options))
}

/// Stored integers.
pub fn int_buffer<const D: usize>(
    shape: [usize; D],
    options: (&Device, DType),
) -> Param<Tensor<D, Int>> {
    Param::initialized(ParamId::new(), Tensor::zeros(shape, options))
}

/// A stored mask.
pub fn bool_buffer<const D: usize>(shape: [usize; D], device: &Device) -> Param<Tensor<D, Bool>> {
    Param::initialized(ParamId::new(), Tensor::zeros(shape, device))
}
