//! Makes a directory of few packs out of one of many, with no request to the server.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, BufWriter, Write},
    path::Path,
};

use flate2::{Compression, write::ZlibEncoder};
use git2::Oid;

use super::{Bases, Index, PARTIAL, Packs, Record, keep};
use crate::support::disk;

const MAX_KEPT: usize = 16;
/// A pack with fewer bytes of objects in use is not worth a descriptor.
const MIN_KEPT_BYTES: u64 = 1 << 20;

impl Packs {
    /// Puts all that `tips` lead to into `directory`. The first packs are linked there if they are mostly in use.
    pub fn repack(&self, tips: &[Oid], directory: &Path, bases: &Bases) -> io::Result<()> {
        let mut used = HashMap::new();
        let mut pending: Vec<Record> = tips.iter().filter_map(|id| self.find(*id)).collect();
        while let Some(record) = pending.pop() {
            if used.insert(record.id, record).is_none() {
                pending.extend(self.links(&record, bases)?);
            }
        }
        let mut file = disk::temporary_file(directory)?;
        if self.is_partial {
            fs::write(directory.join(PARTIAL), "")?;
        }
        for pack in &self.packs[..self.worth_keeping(&used.keys().copied().collect())] {
            for name in ["pack", "index"].map(|extension| format!("{}.{extension}", pack.name)) {
                let (from, to) = (self.directory.join(&name), directory.join(&name));
                fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
            }
            pack.index.records().for_each(|record| _ = used.remove(&record.id));
        }

        // Neighbours in a pack share their bases.
        let mut records: Vec<Record> = used.into_values().collect();
        records.sort_by_key(|record| record.offset);
        let (mut out, mut offset) = (BufWriter::new(&mut file), 0);
        for record in &mut records {
            let header = header(record);
            out.write_all(&header)?;
            let mut body = ZlibEncoder::new(&mut out, Compression::fast());
            self.copy(record.id, bases, &mut body)?;
            body.try_finish()?;
            record.offset = offset;
            offset += header.len() as u64 + body.total_out();
        }
        out.into_inner().map_err(io::IntoInnerError::into_error)?;
        keep(directory, file, &Index::new(records))
    }

    /// How many of the first packs to keep. A delta's base is never in a later one, so those stand by themselves.
    fn worth_keeping(&self, used: &HashSet<Oid>) -> usize {
        let (mut count, mut in_use, mut all) = (0, 0, 0);
        for (position, pack) in self.packs.iter().enumerate().take(MAX_KEPT) {
            let own: u64 = pack.index.records().filter(|record| used.contains(&record.id)).map(|it| it.size).sum();
            (in_use, all) = (in_use + own, all + pack.index.records().map(|record| record.size).sum::<u64>());
            if own >= MIN_KEPT_BYTES && in_use >= all - all / 4 {
                count = position + 1;
            }
        }
        count
    }
}

/// That of a whole object: its type and four bits of its size, then seven bits a byte.
fn header(record: &Record) -> Vec<u8> {
    let (mut bytes, mut rest) = (vec![(record.kind.raw() as u8) << 4 | (record.size & 0x0f) as u8], record.size >> 4);
    while rest > 0 {
        bytes.last_mut().into_iter().for_each(|last| *last |= 0x80);
        bytes.push((rest & 0x7f) as u8);
        rest >>= 7;
    }
    bytes
}
