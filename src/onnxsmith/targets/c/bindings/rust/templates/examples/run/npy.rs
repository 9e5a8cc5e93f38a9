//! Reads and writes NumPy's .npy files. A sequence is a folder of `0.npy`, `1.npy` and so on.

use std::fs;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const MAGIC: &[u8] = b"\x93NUMPY";

pub trait Element: Copy {
    fn decode(bytes: &[u8], big_endian: bool) -> Self;
    fn encode(self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty)*) => {$(
        impl Element for $number {
            fn decode(bytes: &[u8], big_endian: bool) -> Self {
                let bytes = bytes.try_into().expect("the bytes of one element");
                if big_endian { Self::from_be_bytes(bytes) } else { Self::from_le_bytes(bytes) }
            }

            fn encode(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(f32 f64 i8 i16 i32 i64 u8 u16 u32 u64);

impl Element for bool {
    fn decode(bytes: &[u8], _: bool) -> Self {
        bytes[0] != 0
    }

    fn encode(self, bytes: &mut Vec<u8>) {
        bytes.push(self.into());
    }
}

/// Row-major, whatever the file was.
pub struct Array<T> {
    pub data: Vec<T>,
    pub shape: Vec<usize>,
    pub path: PathBuf,
}

/// `kind` is NumPy's name for the type that is wanted, such as "f4".
pub fn read<T: Element>(path: &Path, kind: &str) -> Result<Array<T>> {
    let parsed = fs::read(path).map_err(Into::into).and_then(|file| parse(&file, kind));
    let (data, shape) = parsed.map_err(|cause| format!("{}: {cause}", path.display()))?;
    Ok(Array { data, shape, path: path.into() })
}

pub fn read_sequence<T: Element>(folder: &Path, kind: &str) -> Result<Vec<Array<T>>> {
    if !folder.is_dir() {
        return Err(format!("{}: a sequence is a folder", folder.display()).into());
    }
    files_in(folder).map(|path| read(&path, kind)).collect()
}

pub fn element_in(folder: &Path, index: usize) -> PathBuf {
    folder.join(format!("{index}.npy"))
}

pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + '_ {
    (0..).map(|index| element_in(folder, index)).take_while(|path| path.exists())
}

fn parse<T: Element>(file: &[u8], kind: &str) -> Result<(Vec<T>, Vec<usize>)> {
    let (length, rest) = match file.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u16::from_le_bytes([*a, *b]).into(), rest),
        Some([_, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err("it is not a .npy file".into()),
    };
    let (header, body) = rest.split_at_checked(length as usize).ok_or("it is cut short")?;
    let header = String::from_utf8_lossy(header).replace(' ', "");
    let between = |start, end| Some(header.split_once(start)?.1.split_once(end)?.0);
    let fields = between("'descr':'", '\'').zip(between("'shape':(", ')'));
    let (descr, sizes) = fields.ok_or("its header is damaged")?;
    // ml_dtypes saves one of its types as "f1", and the others as raw bytes.
    let found = descr.trim_start_matches(['<', '>', '|', '=']);
    if found != kind && (found, kind) != ("f1", "V1") {
        return Err(format!("it has type {found}, but the model takes {kind}").into());
    }
    let sizes = sizes.split_terminator(',').map(|size| size.trim_end_matches('L').parse());
    let shape = sizes.collect::<std::result::Result<Vec<usize>, _>>()?;
    let width = size_of::<T>();
    let bytes = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size));
    let body = bytes.and_then(|bytes| body.get(..bytes)).ok_or("it is cut short")?;
    let (column_major, big_endian) = (header.contains("_order':True"), descr.starts_with('>'));
    let element = |index| {
        let place = if column_major { transposed(index, &shape) } else { index };
        T::decode(&body[place * width..][..width], big_endian)
    };
    Ok(((0..body.len() / width).map(element).collect(), shape))
}

/// Where a row-major array's element is in a column-major one.
fn transposed(mut index: usize, shape: &[usize]) -> usize {
    shape.iter().rev().fold(0, |place, &size| {
        let along = index % size;
        index /= size;
        place * size + along
    })
}

pub fn write<T: Element>(path: &Path, kind: &str, data: &[T], shape: &[usize]) -> Result<()> {
    let sizes = shape.iter().map(|size| size.to_string() + ", ").collect::<String>();
    let fields = format!("{{'descr': '<{kind}', 'fortran_order': False, 'shape': ({sizes})}}");
    let header = format!("{fields:0$}\n", (fields.len() + 11).next_multiple_of(64) - 11);
    let length = u16::try_from(header.len())?.to_le_bytes();
    let mut file = [MAGIC, &[1, 0], &length, header.as_bytes()].concat();
    data.iter().for_each(|element| element.encode(&mut file));
    Ok(fs::write(path, file).map_err(|cause| format!("{}: {cause}", path.display()))?)
}
