//! Holds a file's rows to their limits before any is built. A few bytes of Parquet can stand for
//! millions of values.

use ::parquet::column::page::Page;
use ::parquet::column::reader::ColumnReader;
use ::parquet::errors::ParquetError;
use ::parquet::file::reader::RowGroupReader;

use crate::source::{MOST_VALUES_A_ROW, ROW_LIMIT};

/// A limit that a row of this group is over, and the column that has most of it.
pub(super) fn exceeded(
    group: &dyn RowGroupReader,
) -> Result<Option<(&'static str, String)>, ParquetError> {
    const VALUES: &str = "500,000 values";
    const BYTES: &str = "16 MiB";
    let chunks = group.metadata().columns();
    let over = |limit, most: usize, sizes: Vec<usize>| {
        let (chunk, _) = chunks.iter().zip(&sizes).max_by_key(|(_, size)| **size)?;
        let sum = sizes.iter().copied().fold(0, usize::saturating_add);
        (sum > most).then(|| (limit, chunk.column_path().parts()[0].clone()))
    };
    let each = |size: fn(&dyn RowGroupReader, usize) -> Result<usize, ParquetError>| {
        (0..chunks.len())
            .map(|column| size(group, column))
            .collect::<Result<Vec<_>, _>>()
    };

    let rows = group.metadata().num_rows().max(1);
    let mean_bytes = chunks
        .iter()
        .map(|chunk| (chunk.uncompressed_size() / rows) as usize);
    if let Some(found) = over(BYTES, ROW_LIMIT, mean_bytes.collect()) {
        return Ok(Some(found));
    }
    if let Some(found) = over(VALUES, MOST_VALUES_A_ROW, each(most_values)?) {
        return Ok(Some(found));
    }
    Ok(over(BYTES, ROW_LIMIT, each(most_repeated_bytes)?))
}

/// In any row of a column. A row begins with each repetition level of 0.
fn most_values(group: &dyn RowGroupReader, column: usize) -> Result<usize, ParquetError> {
    let deepest = group
        .metadata()
        .column(column)
        .column_descr()
        .max_rep_level();
    if deepest == 0 {
        return Ok(1);
    }
    let width = i16::BITS - deepest.leading_zeros();
    let (mut most, mut in_row) = (0, 0);
    for page in group.get_column_page_reader(column)? {
        let page = page?;
        let levels = match &page {
            // They follow their length.
            Page::DataPage { buf, .. } => buf.get(size_of::<u32>()..).unwrap_or_default(),
            Page::DataPageV2 { buf, .. } => buf,
            Page::DictionaryPage { .. } => continue,
        };
        let mut add = |is_zero: bool, run: usize| {
            in_row = if is_zero { 1 } else { in_row + run };
            most = most.max(in_row);
        };
        each_run(levels, width as usize, page.num_values() as usize, &mut add)
            .ok_or_else(|| ParquetError::General("its lists are damaged".into()))?;
    }
    Ok(most)
}

/// Goes through `left` levels in Parquet's hybrid of runs and packed bits. The crate only decodes
/// them into memory.
fn each_run(
    mut bytes: &[u8],
    width: usize,
    mut left: usize,
    each: &mut impl FnMut(bool, usize),
) -> Option<()> {
    while left > 0 {
        let header = prost::encoding::decode_varint(&mut bytes).ok()?;
        let count = usize::try_from(header >> 1).ok()?;
        let is_packed = header & 1 == 1;
        let levels = left.min(if is_packed {
            count.checked_mul(8)?
        } else {
            count
        });
        let size = if is_packed { levels * width } else { width }.div_ceil(8);
        let content = bytes.split_off(..size)?;
        if is_packed {
            for level in 0..levels {
                let mut bits = level * width..(level + 1) * width;
                each(bits.all(|bit| content[bit / 8] >> (bit % 8) & 1 == 0), 1);
            }
        } else {
            each(content.iter().all(|byte| *byte == 0), levels);
        }
        left -= levels;
    }
    Some(())
}

/// A list may name one long text of the dictionary again and again. Here the values share its
/// bytes, and in a row that is built each is a copy.
fn most_repeated_bytes(group: &dyn RowGroupReader, column: usize) -> Result<usize, ParquetError> {
    let chunk = group.metadata().column(column);
    let could_be_over =
        chunk.uncompressed_size().saturating_mul(chunk.num_values()) > ROW_LIMIT as i64;
    if chunk.column_descr().max_rep_level() == 0 || !could_be_over {
        return Ok(0);
    }
    let ColumnReader::ByteArrayColumnReader(mut reader) = group.get_column_reader(column)? else {
        return Ok(0);
    };
    let mut most = 0;
    loop {
        let (mut defined, mut repeated, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let (.., levels) =
            reader.read_records(1, Some(&mut defined), Some(&mut repeated), &mut values)?;
        if levels == 0 {
            return Ok(most);
        }
        most = most.max(values.iter().map(|value| value.len()).sum());
    }
}
