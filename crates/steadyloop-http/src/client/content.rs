//! A body's content: its bytes as they came, or with gzip undone.

use std::io::{self, Read};

use flate2::read::MultiGzDecoder;

/// A gzip body that expands past this is measured before any more of it is kept.
const MOST_UNMEASURED: u64 = 8 << 20;

type Raw = Box<dyn Read + Send + Sync>;

pub(super) enum Content {
    Plain(Raw),
    Gzip(Box<MultiGzDecoder<Compressed>>),
}

pub(super) struct Compressed {
    raw: Raw,
    /// All that has been read, until the content is read as a stream.
    copy: Option<Vec<u8>>,
    /// The copy is given up past this size.
    most_copied: usize,
}

impl Content {
    pub(super) fn new(raw: impl Read + Send + Sync + 'static, is_gzip: bool) -> Self {
        let raw: Raw = Box::new(raw);
        if !is_gzip {
            return Self::Plain(raw);
        }
        let compressed = Compressed { raw, copy: Some(Vec::new()), most_copied: usize::MAX };
        Self::Gzip(Box::new(MultiGzDecoder::new(compressed)))
    }

    /// Appends the rest to `bytes`, and returns whether they are then within `limit`.
    pub(super) fn read_within(&mut self, bytes: &mut Vec<u8>, limit: usize) -> io::Result<bool> {
        let max_read = (limit.saturating_sub(bytes.len()) as u64).saturating_add(1);
        match self {
            Self::Gzip(decoder) if decoder.get_ref().copy.is_some() => {
                // Gzip adds little to what it cannot shrink, so only padding comes to this.
                decoder.get_mut().most_copied = limit.saturating_add(MOST_UNMEASURED as usize);
                let mut content = decoder.take(max_read);
                let kept = (&mut content).take(MOST_UNMEASURED).read_to_end(bytes)?;
                // A few kilobytes can expand to megabytes, so the rest is only counted at first.
                let size = kept + io::copy(&mut content, &mut io::sink())? as usize;
                let copy = decoder.get_mut().copy.take().filter(|_| size <= limit);
                let Some(copy) = copy else { return Ok(false) };
                if size > kept {
                    bytes.clear();
                    bytes.reserve_exact(size);
                    MultiGzDecoder::new(&copy[..]).read_to_end(bytes)?;
                }
            }
            _ => _ = self.take(max_read).read_to_end(bytes)?,
        }
        Ok(bytes.len() <= limit)
    }
}

impl Read for Content {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(raw) => raw.read(buffer),
            Self::Gzip(decoder) => {
                decoder.get_mut().copy = None;
                decoder.read(buffer)
            }
        }
    }
}

impl Read for Compressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount: usize = self.raw.read(buffer)?;
        self.copy.take_if(|copy| copy.len() + amount > self.most_copied);
        if let Some(copy) = &mut self.copy {
            copy.extend_from_slice(&buffer[..amount]);
        }
        Ok(amount)
    }
}
