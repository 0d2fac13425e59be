//! Picks the commands from which hot ids are estimated.

use super::caller::Caller;
use super::hot::next_gap;
use crate::keys::KeyOwner;
use crate::native::engine::{Call, View};
use crate::native::keys::show_key;

impl Caller {
    #[inline]
    pub fn sample(&mut self, view: &View, call: &Call<'_>) {
        self.until_sample -= 1;
        if self.until_sample == 0 {
            self.until_sample = next_gap();
            self.count_id(view, call);
        }
    }

    #[cold]
    fn count_id(&self, view: &View, call: &Call<'_>) {
        let Some(position) = fastrand::choice(call.key_positions()).filter(|_| self.shared.options.http.is_some())
        else {
            return;
        };
        if let KeyOwner::Id { id, .. } = view.deployment.key_rules().owner(call.command.argument(position))
            && let Some(shard) = view.home_shard(&crate::native::engine::Home::Id(crate::hash(&id)))
        {
            self.shared.hot.add(show_key(id.as_bytes()), shard);
        }
    }
}
