//! Hands an agent its rows of a file, as fast as it takes them.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, try_unfold};
use tokenswarm_files::Spool;
use tokenswarm_proto::v1::{RowsResponse, Session, Slot};
use tonic::Status;

/// A batch ends at this many rows, or once it has this many bytes.
const BATCH: (usize, usize) = (512, 64 << 10);

type Rows = Box<dyn Iterator<Item = io::Result<Session>> + Send>;

/// The rows that have been offered and not yet asked for.
#[derive(Clone, Default)]
pub(crate) struct Offers(Arc<Mutex<HashMap<u64, Rows>>>);

/// Withdraws its offer when dropped.
pub(crate) struct Ticket {
    pub(crate) number: u64,
    offers: Offers,
}

impl Offers {
    /// The first `count` sessions that fall to these of the fleet's `stripes` slots. A file that ends begins again.
    pub(crate) fn offer(&self, spool: &Spool, count: u64, slots: &[Slot], stripes: u32) -> Ticket {
        let (spool, ours) = (
            spool.clone(),
            slots
                .iter()
                .map(|slot| u64::from(slot.number))
                .collect::<Arc<[_]>>(),
        );
        let rows = (0..count.div_ceil(spool.count)).flat_map(move |lap| {
            let (ours, before) = (ours.clone(), lap * spool.count);
            let wants = move |index| {
                before + index < count
                    && ours
                        .binary_search(&((before + index) % u64::from(stripes)))
                        .is_ok()
            };
            spool.sessions(wants).map(move |row| {
                row.map(|row| Session {
                    index: before + row.index,
                    lap: lap as u32,
                    ..row
                })
            })
        });
        let number = fastrand::u64(1..);
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(number, Box::new(rows));
        Ticket {
            number,
            offers: self.clone(),
        }
    }

    fn take(&self, ticket: u64) -> Option<Rows> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .remove(&ticket)
    }

    /// The disk is read away from the threads that hold the leases.
    pub(super) fn serve(
        &self,
        ticket: u64,
    ) -> Option<BoxStream<'static, Result<RowsResponse, Status>>> {
        let next = async |mut rows: Rows| {
            let read = tokio::task::spawn_blocking(move || {
                batch(&mut rows).map(|sessions| (sessions, rows))
            })
            .await;
            let (sessions, rows) = read
                .map_err(io::Error::other)
                .flatten()
                .inspect_err(|error| tracing::error!("can't read the rows back: {error}"))?;
            Ok((!sessions.is_empty()).then_some((RowsResponse { sessions }, rows)))
        };
        Some(try_unfold(self.take(ticket)?, next).boxed())
    }
}

fn batch(rows: &mut Rows) -> io::Result<Vec<Session>> {
    let (mut sessions, mut bytes) = (Vec::new(), 0);
    while sessions.len() < BATCH.0
        && bytes < BATCH.1
        && let Some(row) = rows.next().transpose()?
    {
        bytes += row.fields.len() + row.blocks.len() * 4;
        sessions.push(row);
    }
    Ok(sessions)
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.offers.take(self.number);
    }
}
