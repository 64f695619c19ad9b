//! Deflates one stretch of a stream so that other stretches can be joined to it.

use std::io::{self, Write};

use flate2::{Compress, Compression, FlushCompress};

const CHUNK: usize = 128 << 10;

/// Deflates what `produce` writes, and returns its length and CRC.
pub fn deflate(to: impl Write, produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<(u64, u32)> {
    let deflater =
        Deflater { compress: Compress::new(Compression::new(6), false), output: Vec::with_capacity(CHUNK), to };
    let mut plain = Counted::new(Chunked { buffer: Vec::with_capacity(CHUNK), to: deflater });
    produce(&mut plain)?;
    plain.flush()?;
    Ok((plain.length, plain.crc.finalize()))
}

struct Counted<W> {
    length: u64,
    crc: crc32fast::Hasher,
    to: W,
}

impl<W> Counted<W> {
    fn new(to: W) -> Self {
        Self { length: 0, crc: crc32fast::Hasher::new(), to }
    }
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to.write_all(bytes)?;
        self.length += bytes.len() as u64;
        self.crc.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

/// Passes on pieces of one size. The compressor's output depends on how its input is cut, and
/// sources cut their blobs differently; a `BufWriter` would let large writes through.
struct Chunked<W> {
    buffer: Vec<u8>,
    to: W,
}

impl<W: Write> Write for Chunked<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(CHUNK - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        if self.buffer.len() == CHUNK {
            self.to.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.write_all(&self.buffer)?;
        self.buffer.clear();
        self.to.flush()
    }
}

/// Raw deflate whose flush ends on a byte boundary and leaves the stream open for the next run.
struct Deflater<W> {
    compress: Compress,
    output: Vec<u8>,
    to: W,
}

impl<W: Write> Deflater<W> {
    fn feed(&mut self, mut input: &[u8], flush: FlushCompress) -> io::Result<()> {
        loop {
            let before = self.compress.total_in();
            self.output.clear();
            self.compress.compress_vec(input, &mut self.output, flush)?;
            input = &input[(self.compress.total_in() - before) as usize..];
            self.to.write_all(&self.output)?;
            if input.is_empty() && self.output.len() < self.output.capacity() {
                return Ok(());
            }
        }
    }
}

impl<W: Write> Write for Deflater<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes, FlushCompress::None).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.feed(&[], FlushCompress::Sync)
    }
}
