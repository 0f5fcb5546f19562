/// The dims of a tensor, signed so that arithmetic on them cannot underflow.
pub fn sizes<const D: usize, K: Basic>(x: &Tensor<D, K>) -> [i64; D] {
    x.dims().map(|size| size as i64)
}

/// The remainder that has the sign of the divisor.
pub fn floor_remainder(a: i64, b: i64) -> i64 {
    (a % b + b) % b
}

/// The quotient, rounded down.
pub fn floor_quotient(a: i64, b: i64) -> i64 {
    (a - floor_remainder(a, b)) / b
}
