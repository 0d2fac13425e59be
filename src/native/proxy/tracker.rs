//! Client-side caching: which callers have cached which keys, and the invalidations that they are owed.
//!
//! While any caller caches, the servers send the proxy the name of every key that is written. So an invalidation comes
//! from whichever shard has the key by then.

use super::mailbox::{Letter, Mailbox};
use crate::native::engine::Heard;
use crate::native::guard::record::is_reserved;
use crate::native::resp::{Item, Reader, write};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Past this, keys are forgotten and so invalidated, as Redis does at `tracking-table-max-keys`.
const TABLE_BYTES: usize = 128 * 1024 * 1024;
const ENTRY_BYTES: usize = 96;
const READER_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Tracker {
    is_active: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By caller's id: those that cache, and those that may be named in a `REDIRECT`.
    mailboxes: HashMap<u64, Mailbox>,
    caches: HashMap<u64, Cache>,
    /// The callers that want every key with one of these prefixes.
    broadcasts: HashMap<u64, Vec<Vec<u8>>>,
    /// By key: each caller that has read it, and how many of its replies there are up to that one.
    readers: HashMap<Vec<u8>, SmallVec<[(u64, u64); 1]>>,
    table_bytes: usize,
}

struct Cache {
    redirect: Option<u64>,
    /// How many of its replies there are up to its last read. An invalidation that overtook a read would leave it cached.
    last_read: u64,
}

impl Tracker {
    /// Whether any caller caches.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.is_active.load(Relaxed)
    }

    pub fn add_mailbox(&self, caller: u64, mailbox: Mailbox) {
        self.state.lock().mailboxes.insert(caller, mailbox);
    }

    pub fn remove_mailbox(&self, caller: u64) {
        self.state.lock().mailboxes.remove(&caller);
    }

    pub fn has_mailbox(&self, caller: u64) -> bool {
        self.state.lock().mailboxes.contains_key(&caller)
    }

    /// With `prefixes` it hears of every such key, and else of those that it reads.
    pub fn start(&self, caller: u64, redirect: Option<u64>, prefixes: Option<Vec<Vec<u8>>>) {
        let mut state = self.state.lock();
        state.caches.entry(caller).or_insert(Cache { redirect, last_read: 0 }).redirect = redirect;
        state.broadcasts.extend(prefixes.map(|prefixes| (caller, prefixes)));
        self.is_active.store(true, Relaxed);
    }

    pub fn stop(&self, caller: u64) {
        let mut state = self.state.lock();
        state.caches.remove(&caller);
        state.broadcasts.remove(&caller);
        if state.caches.is_empty() {
            (state.readers, state.table_bytes) = Default::default();
            self.is_active.store(false, Relaxed);
        }
    }

    /// For a read that has yet to run, and whose reply will make this many.
    pub fn note_read<'a>(&self, caller: u64, replies: u64, keys: impl Iterator<Item = &'a [u8]>) {
        let state = &mut *self.state.lock();
        state.caches.entry(caller).and_modify(|cache| cache.last_read = replies);
        for key in keys.filter(|_| !state.broadcasts.contains_key(&caller)) {
            let readers = state.readers.entry(key.to_vec()).or_default();
            let before = memory_for(key, readers.len());
            readers.retain(|(reader, _)| *reader != caller && state.caches.contains_key(reader));
            readers.push((caller, replies));
            state.table_bytes = state.table_bytes - before + memory_for(key, readers.len());
        }
        if state.table_bytes > TABLE_BYTES {
            let evicted = Vec::from_iter(state.readers.keys().take(state.readers.len().div_ceil(64)).cloned());
            evicted.iter().for_each(|key| state.invalidate_readers(key, None));
        }
    }

    /// For a write through this proxy. The server's word comes a moment after the reply, by when the writer may have looked
    /// in its cache again.
    pub fn note_write<'a>(&self, writer: u64, replies: u64, keys: impl Iterator<Item = &'a [u8]>) {
        let mut state = self.state.lock();
        keys.for_each(|key| state.invalidate_readers(key, Some((writer, replies))));
    }

    pub fn hear(&self, heard: &Heard<'_>) {
        let mut reader = match heard {
            Heard::Message { .. } => return,
            Heard::Written(keys) => Reader(keys),
            Heard::Gap(_) => Reader(&[]),
        };
        let mut state = self.state.lock();
        let Item::Sequence(count) = reader.item() else { return state.invalidate_all() };
        let keys = Vec::from_iter((0..count).map(|_| reader.text()).filter(|key| !is_reserved(key)));
        keys.iter().for_each(|key| state.invalidate_readers(key, None));
        for (&caller, prefixes) in &state.broadcasts {
            for prefix in prefixes {
                let matching = Vec::from_iter(keys.iter().copied().filter(|key| key.starts_with(prefix)));
                if !matching.is_empty() {
                    state.send(caller, None, Some(&matching));
                }
            }
        }
    }
}

fn memory_for(key: &[u8], readers: usize) -> usize {
    if readers == 0 { 0 } else { key.len() + ENTRY_BYTES + readers * READER_BYTES }
}

impl State {
    fn invalidate_readers(&mut self, key: &[u8], writer: Option<(u64, u64)>) {
        let Some(readers) = self.readers.remove(key) else { return };
        self.table_bytes -= memory_for(key, readers.len());
        for read in readers {
            let (caller, replies) = writer.filter(|(writer, _)| *writer == read.0).unwrap_or(read);
            self.send(caller, Some(replies), Some(&[key]));
        }
    }

    fn invalidate_all(&mut self) {
        (self.readers, self.table_bytes) = Default::default();
        self.caches.keys().for_each(|&caller| self.send(caller, None, None));
    }

    /// It goes after so many of the caller's replies, or else after its last read. No keys stand for all.
    fn send(&self, caller: u64, after_replies: Option<u64>, keys: Option<&[&[u8]]>) {
        let (Some(cache), Some(own)) = (self.caches.get(&caller), self.mailboxes.get(&caller)) else { return };
        let letter = Letter::Invalidation(keys.map(|keys| {
            let mut list = Vec::new();
            write::strings(&mut list, keys);
            list.into()
        }));
        match cache.redirect.filter(|&other| other != caller).map(|other| (other, self.mailboxes.get(&other))) {
            None => own.put(after_replies.unwrap_or(cache.last_read), letter, false),
            Some((_, Some(mailbox))) => mailbox.put(0, letter, false),
            Some((gone, None)) => own.put(0, Letter::BrokenRedirect(gone), false),
        }
    }
}
