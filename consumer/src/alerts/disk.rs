//! Measures the free space on the disk that MongoDB uses, which under `relayer up` is also Redis's.

use std::time::{Duration, Instant};

use relayer_handlers::mongo::Database;
use relayer_shared::{
    codec::units::Size,
    runtime::disk::{Disk, DiskReserve},
};

const MEASURING_INTERVAL: Duration = Duration::from_secs(10);

pub struct DiskGauge {
    database: Option<Database>,
    reserve: Option<DiskReserve>,
    last: Option<(Instant, Option<Size>)>,
}

impl DiskGauge {
    pub fn new(settings: &relayer_handlers::Settings) -> anyhow::Result<Self> {
        Ok(Self { database: Database::new(settings)?, reserve: settings.disk_reserve.clone(), last: None })
    }

    /// The space that MongoDB may still use, if that is known.
    pub(super) async fn free(&mut self) -> Option<Size> {
        if let Some(DiskReserve { path, bytes }) = &self.reserve {
            return Some(Size(Disk::under(path).ok()?.free.0.saturating_sub(bytes.0)));
        }
        if self.last.is_none_or(|(measured, _)| measured.elapsed() >= MEASURING_INTERVAL) {
            self.last = Some((Instant::now(), self.database.as_ref()?.free_disk().await));
        }
        self.last?.1
    }
}
