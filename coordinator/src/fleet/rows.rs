//! Hands an agent its rows of a file, as fast as it takes them.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::StreamExt;
use futures_util::stream::{BoxStream, try_unfold};
use tokenswarm_common::protocol::Assignment;
use tokenswarm_common::traffic::Session;
use tokenswarm_files::Spool;
use tokenswarm_proto::v1::RowsResponse;
use tonic::Status;

/// A batch ends at this many rows, or once it has about this many bytes.
const BATCH_ROWS: usize = 512;
const BATCH_BYTES: usize = 64 << 10;
const BYTES_A_BLOCK_ID: usize = 4;
const BYTES_A_STEP: usize = 32;

type Rows = Box<dyn Iterator<Item = io::Result<Session>> + Send>;

/// Where a load's sessions come from, if agents can't make them.
#[derive(Clone)]
pub(crate) enum Supply {
    /// A file that ends begins again.
    File(Spool),
    /// Gives each by its index.
    Plays(Arc<dyn Fn(u64) -> Session + Send + Sync>),
}

impl Supply {
    /// The rows among the first `sessions` whose indexes are wanted.
    pub(crate) fn rows(
        &self,
        sessions: u64,
        wants: impl Fn(u64) -> bool + Clone + Send + 'static,
    ) -> Rows {
        let spool = match self.clone() {
            Self::Plays(play) => {
                return Box::new(
                    (0..sessions)
                        .filter(move |index| wants(*index))
                        .map(move |index| Ok(play(index))),
                );
            }
            Self::File(spool) => spool,
        };
        Box::new((0..sessions.div_ceil(spool.count)).flat_map(move |lap| {
            let wants = wants.clone();
            let in_earlier_laps = lap * spool.count;
            let is_wanted =
                move |row| in_earlier_laps + row < sessions && wants(in_earlier_laps + row);
            let renumber = move |row: Session| Session {
                index: in_earlier_laps + row.index,
                lap: lap as u32,
                ..row
            };
            spool.sessions(is_wanted).map(move |row| row.map(renumber))
        }))
    }
}

/// The rows that have been offered and not yet asked for.
#[derive(Clone, Default)]
pub(crate) struct Offers(Arc<Mutex<HashMap<u64, Rows>>>);

/// Withdraws its offer when dropped.
pub(crate) struct Ticket {
    pub(crate) number: u64,
    offers: Offers,
}

impl Offers {
    /// The sessions that fall to the assignment's slots.
    pub(crate) fn offer(&self, supply: &Supply, assignment: &Assignment) -> Ticket {
        let sessions = assignment.recipe.sessions.unwrap_or(u64::MAX);
        let fleet_slots = u64::from(assignment.fleet_slots);
        let slots: Arc<[u64]> = assignment
            .slots
            .iter()
            .map(|slot| slot.number.into())
            .collect();
        let rows = supply.rows(sessions, move |index| {
            slots.binary_search(&(index % fleet_slots)).is_ok()
        });
        self.ticket_for(rows)
    }

    /// The first `count` rows, whoever asks.
    pub(crate) fn offer_all(&self, supply: &Supply, count: u32) -> Ticket {
        self.ticket_for(supply.rows(count.into(), |_| true))
    }

    fn ticket_for(&self, rows: Rows) -> Ticket {
        let number = fastrand::u64(1..);
        self.lock().insert(number, rows);
        Ticket {
            number,
            offers: self.clone(),
        }
    }

    /// A ticket is good once.
    pub(super) fn serve(
        &self,
        ticket: u64,
    ) -> Option<BoxStream<'static, Result<RowsResponse, Status>>> {
        let rows = self.lock().remove(&ticket)?;
        Some(try_unfold(rows, next_response).boxed())
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Rows>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The disk is read away from the threads that hold the leases.
async fn next_response(mut rows: Rows) -> Result<Option<(RowsResponse, Rows)>, Status> {
    let reading = tokio::task::spawn_blocking(move || Ok((read_batch(&mut rows)?, rows)));
    match reading.await.map_err(io::Error::other).flatten() {
        Ok((sessions, _)) if sessions.is_empty() => Ok(None),
        Ok((sessions, rows)) => Ok(Some((RowsResponse { sessions }, rows))),
        Err(error) => {
            tracing::error!("can't read the rows back: {error}");
            Err(error.into())
        }
    }
}

fn read_batch(rows: &mut Rows) -> io::Result<Vec<Session>> {
    let mut sessions = Vec::new();
    let mut bytes = 0;
    while sessions.len() < BATCH_ROWS && bytes < BATCH_BYTES {
        let Some(row) = rows.next().transpose()? else {
            break;
        };
        bytes += row.fields.len()
            + row.audio.len()
            + row.blocks.len() * BYTES_A_BLOCK_ID
            + row.steps.len() * BYTES_A_STEP;
        sessions.push(row);
    }
    Ok(sessions)
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.offers.lock().remove(&self.number);
    }
}
