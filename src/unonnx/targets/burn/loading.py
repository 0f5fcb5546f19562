"""The module with which a crate loads and saves its weights, and refuses those of another model or target."""

from __future__ import annotations

import json
from collections import Counter
from typing import NamedTuple

from unonnx.emit.program import Program
from unonnx.emit.weight_layout import is_layout_ambiguous
from unonnx.files.burnpack import NUMBER_TYPES
from unonnx.targets.burn.printer import indented


class Form(NamedTuple):
    """Which of its forms the result has."""

    format: str
    embedded_path: str | None
    is_module: bool  # then it depends on nothing but Burn


_FROM_FILE = """\
/// The model with the weights in a FORMAT file. It owns them, so the file may change afterwards.
pub fn from_file(path: impl AsRef<std::path::Path>, device: &Device) -> Result<Self, Error> {
    Self::from_bytes(std::fs::read(path)IO?, device)
}"""
_FROM_MAPPED_FILE = """\
/// The model with the weights in a FORMAT file, which is mapped into memory and not copied.
///
/// # Safety
///
/// Nothing may write to the file or truncate it while the model lives. [`Model::save`] does neither.
pub unsafe fn from_mapped_file(path: impl AsRef<std::path::Path>, device: &Device) -> Result<Self, Error> {
    let file = std::fs::File::open(path)IO?;
    let map = unsafe { memmap2::Mmap::map(&file) }IO?;
    load(Bytes::from_shared(bytes::Bytes::from_owner(map), AllocationProperty::Other), device)
}"""
_FROM_EMBEDDED = """\
/// The model with the weights that were compiled into the binary. They are not copied.
pub fn from_embedded(device: &Device) -> Result<Self, Error> {
    #[repr(C, align(256))]
    struct Aligned<T: ?Sized>(T);
    static WEIGHTS: &Aligned<[u8]> = &Aligned(*include_bytes!("%s"));
    Self::from_static(&WEIGHTS.0, device)
}"""
_FROM_MEMORY = """\
/// The model with the weights in the contents of a FORMAT file.
pub fn from_bytes(bytes: impl Into<Vec<u8>>, device: &Device) -> Result<Self, Error> {
    load(Bytes::from_shared(bytes.into().into(), AllocationProperty::Other), device)
}

/// The same for contents that stay where they are, such as in flash memory.
pub fn from_static(bytes: &'static [u8], device: &Device) -> Result<Self, Error> {
    load(Bytes::from_shared(bytes.into(), AllocationProperty::Other), device)
}"""
_SAVE = """\
/// Writes the weights to a FORMAT file. An earlier one is replaced once the new one is whole.
pub fn save(&self, path: impl AsRef<std::path::Path>) -> Result<(), Error> {
    self.save_into(&mut STORE::from_file(path.as_ref())EXACT_NAME.overwrite(true))
}"""
_TO_BYTES = """\
/// The weights as the contents of a FORMAT file.
pub fn to_bytes(&self) -> Result<Vec<u8>, Error> {
    let mut store = STORE::from_bytes(None);
    self.save_into(&mut store)?;
    CONTENTS
}"""
_LOAD = """\
fn load(file: Bytes, device: &Device) -> Result<Model, Error> {
    let mut tensors = Vec::new();
    for tensor in READ? {
        let (key, dtype, shape, id, mut bytes) = tensor.into_parts()PACK?;%s
        if !bytes.as_ptr().addr().is_multiple_of(dtype.size()) {
            bytes = Bytes::from_bytes_vec(bytes.to_vec());
        }
        tensors.push(burn_pack::Tensor::new(key, dtype, shape, id, bytes));
    }
    let mut model = Model::new(device);
    let result = model.apply(tensors, None, None, false);
    match (result.errors.first(), result.missing.first(), result.unused.first()) {
        (Some(error), _, _) => Err(invalid(error)),
        (_, Some((key, _)), _) => Err(invalid(format!("the file lacks {key}"))),
        (_, _, Some(key)) => Err(invalid(format!("the model has no place for {key}"))),
        _ => Ok(model),
    }
}

fn invalid(problem: impl ToString) -> Error {
    Error::INVALID(problem.to_string())
}"""
_CHECKING_DTYPE = """
        if %s {
            return Err(invalid(format!("{key} is {dtype:?}, unlike the model's")));
        }"""
# Burn's Config is the way to its JSON parser, so a module needs no further dependency.
_SAFETENSORS = """\
#[derive(Debug, Deserialize, Serialize)]
#[serde(crate = "burn::serde")]
struct Header {
    #[serde(rename = "__metadata__")]
    metadata: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    tensors: BTreeMap<String, Entry>,
}

impl Config for Header {}

#[derive(Debug, Deserialize, Serialize)]
#[serde(crate = "burn::serde")]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: [usize; 2],
}

/// Views of the file's tensors. Burn's own store would copy each of them.
fn views(file: &Bytes) -> Result<Vec<burn_pack::Tensor>, Error> {
    let damaged = || invalid("this is no safetensors file, or a truncated one");
    let (length, rest) = file.split_first_chunk().ok_or_else(damaged)?;
    let length = usize::try_from(u64::from_le_bytes(*length)).map_err(invalid)?;
    let header = Header::load_binary(rest.get(..length).ok_or_else(damaged)?).map_err(invalid)?;%s
    let view = |(key, entry): (String, Entry)| {
        let dtype = match entry.dtype.as_str() {
            DTYPE_ARMS
            other => return Err(invalid(format!("{key} is {other}, unlike the model's"))),
        };
        let [start, end] = entry.data_offsets.map(|offset| offset.saturating_add(8 + length));
        let bytes = file.view(start, end).map_err(|_| damaged())?;
        Ok(burn_pack::Tensor::new(key, dtype, entry.shape, None, bytes))
    };
    header.tensors.into_iter().map(view).collect()
}"""
# Burn's own store names itself as the producer, and version 0.1 only listed the crate's files.
_CHECKING_LAYOUT = r"""
    // PyTorch's square weights would fit too, transposed. Only the file's metadata tells them apart.
    let mut marks = header.metadata.iter().flat_map(BTreeMap::values);
    if !marks.any(|mark| mark == "burn" || mark.contains("model.rs\"")) {
        return Err(invalid("the weights are not marked as in Burn's layout: use `unonnx convert --weights`"));
    }"""
_WORDS = {
    "safetensors": {
        "STORE": "SafetensorsStore",
        "IO?": "?",
        "PACK?": ".map_err(invalid)?",
        "READ": "views(&file)",
        "INVALID": "ValidationFailed",
        "EXACT_NAME": "",
        "CONTENTS": "store.get_bytes()",
    },
    "burnpack": {
        "STORE": "BurnpackStore",
        "IO?": ".map_err(|error| Error::IoError(error.to_string()))?",
        "PACK?": "?",
        "READ": "burn_pack::Reader::from_bytes(file)?.into_tensors()",
        "INVALID": "ValidationError",
        "EXACT_NAME": ".auto_extension(false)",
        "CONTENTS": "Ok(store.get_bytes()?.to_vec())",
    },
}


def weights_module(program: Program, form: Form) -> list[str]:
    if form.embedded_path is None:
        functions = [_FROM_FILE, *[_FROM_MAPPED_FILE] * (not form.is_module), _FROM_MEMORY, _SAVE]
    else:
        functions = [_FROM_EMBEDDED % form.embedded_path, _FROM_MEMORY, _TO_BYTES]
    methods = "\n".join(indented("\n\n".join(functions).split("\n")))
    text = f"impl Model {{\n{methods}\n}}\n\n{_LOAD}"
    for word, code in (_WORDS[form.format] | {"FORMAT": form.format}).items():
        text = text.replace(word, code)
    text %= _dtype_check(program)
    if form.format == "safetensors":
        text += "\n\n" + _safetensors_reader(program)
    return [*_use_lines(text, form), "", *text.split("\n")]


def _use_lines(text: str, form: Form) -> list[str]:
    is_safetensors, has_std = form.format == "safetensors", form.embedded_path is None
    library = [f"use {'std' if has_std else 'alloc'}::collections::BTreeMap;"] * is_safetensors
    if not has_std:
        strings = "{String, ToString}" if is_safetensors else "ToString"
        library += ["use alloc::format;", f"use alloc::string::{strings};", "use alloc::vec::Vec;"]
    stores = "SafetensorsStore, SafetensorsStoreError as Error" if is_safetensors else "burn_pack::Error"
    stores = f"ModuleSnapshot, {stores}" if is_safetensors else f"BurnpackStore, ModuleSnapshot, {stores}"
    tensor = [
        "AllocationProperty",
        *["BoolStore"] * ("BoolStore" in text),
        "Bytes",
        *["DType"] * ("DType" in text),
    ]
    return [
        *(["extern crate alloc;", ""] if form.is_module and not has_std else []),
        *library,
        *[""] * bool(library),
        "use burn::prelude::*;",
        *["use burn::serde::{Deserialize, Serialize};"] * is_safetensors,
        f"use burn::store::{{{stores}, burn_pack}};",
        f"use burn::tensor::{{{', '.join(tensor)}}};",
        "",
        "use super::Model;",
    ]


def _safetensors_reader(program: Program) -> str:
    arms = {"F32": "DType::F32"} | {name: f"DType::{name}" for name in _number_types(program)}
    if _has_bools(program):
        arms |= {"BOOL": "DType::Bool(BoolStore::Native)", "U8": "DType::U8", "U32": "DType::U32"}
    text = "\n            ".join(f'"{name}" => {dtype},' for name, dtype in arms.items())
    return _SAFETENSORS.replace("DTYPE_ARMS", text) % (_CHECKING_LAYOUT * is_layout_ambiguous(program))


def _number_types(program: Program) -> list[str]:
    return sorted(
        {NUMBER_TYPES[d.dtype] for d in program.weights.values() if d.dtype.is_float or d.dtype.is_integer}
    )


def _has_bools(program: Program) -> bool:
    return any(not (data.dtype.is_float or data.dtype.is_integer) for data in program.weights.values())


def _dtype_check(program: Program) -> str:
    """Burn checks only that floats are floats, and so on. It loads any width, and panics in `forward`."""
    floats = {
        key: f"DType::{NUMBER_TYPES[d.dtype]}" for key, d in program.weights.items() if d.dtype.is_float
    }
    usual = [dtype for dtype, _ in Counter(floats.values()).most_common(1)]
    integers = sorted(
        {f"DType::{NUMBER_TYPES[d.dtype]}" for d in program.weights.values() if d.dtype.is_integer}
    )
    # A backend may save truth values in any of three ways.
    bools = ("DType::Bool(_)", "DType::U8", "DType::U32") * _has_bools(program)
    allowed = list(dict.fromkeys([*usual, *integers, *bools]))
    if not allowed:
        return ""
    is_wrong = f"!matches!(dtype, {' | '.join(allowed)})" if allowed[1:] else f"dtype != {allowed[0]}"
    arms = [
        f"{' | '.join(json.dumps(key) for key in floats if floats[key] == dtype)} => dtype != {dtype},"
        for dtype in sorted({*floats.values()} - {*usual})
    ]
    return _CHECKING_DTYPE % (
        f"match key.as_str() {{ {' '.join(arms)} _ => {is_wrong} }}" if arms else is_wrong
    )
