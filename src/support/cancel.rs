//! Stops blocking work, which cannot be dropped as a future can.

use std::io::{self, Read, Write};

use tokio_util::sync::{CancellationToken, DropGuard};

#[derive(Clone, Default)]
pub struct Cancel(CancellationToken);

impl Cancel {
    pub fn set(&self) {
        self.0.cancel();
    }

    pub fn set_on_drop(&self) -> DropGuard {
        self.0.clone().drop_guard()
    }

    pub fn is_set(&self) -> bool {
        self.0.is_cancelled()
    }

    /// The work calls this between its steps.
    pub fn check(&self) -> io::Result<()> {
        if self.is_set() { Err(io::Error::other("cancelled")) } else { Ok(()) }
    }

    /// A reader or a writer that fails once this is set.
    pub fn guard<T>(&self, inner: T) -> Guarded<'_, T> {
        Guarded(self, inner)
    }
}

pub struct Guarded<'a, T>(&'a Cancel, T);

impl<R: Read> Read for Guarded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.check()?;
        self.1.read(buffer)
    }
}

impl<W: Write> Write for Guarded<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.check()?;
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}
