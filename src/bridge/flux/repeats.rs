//! What has been tried for one object, so that no write can cause a loop. Pure.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::effect::{Effect, Ending};
use crate::model::flux::Cause;

/// How long Flux gets to notice a change by itself.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Debug, PartialEq)]
pub enum Timing {
    Now,
    At(Instant),
    /// When the object's pause has ended.
    AfterPause,
    /// Not unless something changes.
    Never,
}

#[derive(Default)]
pub struct Repeats {
    last: Option<(u64, Ending)>,
    /// A poke that may be needless, and when it is due all the same.
    deferred: Option<(u64, Instant)>,
    /// The last wake-up for each cause. Its annotation may have been replaced since.
    woken: BTreeMap<Cause, u64>,
}

impl Repeats {
    pub fn timing(&mut self, effect: &Effect, is_retry: bool, now: Instant) -> Timing {
        let fingerprint = effect.fingerprint();
        if let Effect::Poke(.., poke) = effect {
            if self.woken.get(&poke.cause) == Some(&fingerprint) {
                return Timing::Never;
            }
            if poke.may_be_needless {
                let known = self.deferred.filter(|(deferred, _)| *deferred == fingerprint);
                let (_, due) = *self.deferred.insert(known.unwrap_or((fingerprint, now + GRACE)));
                if due > now {
                    return Timing::At(due);
                }
            }
        }
        match self.last.filter(|(last, _)| *last == fingerprint).map(|(_, ending)| ending) {
            None => Timing::Now,
            // The watch has yet to show the write; or admission stored something else, and would do so again.
            Some(Ending::Stored(stored)) if effect.version().is_some_and(|seen| Some(seen) <= stored) => Timing::Never,
            Some(Ending::Outdated(version)) if version != effect.version() => Timing::Now,
            Some(_) if is_retry => Timing::Now,
            Some(_) => Timing::AfterPause,
        }
    }

    pub fn record(&mut self, effect: &Effect, ending: Ending) {
        self.last = Some((effect.fingerprint(), ending));
        // A Consumer needs to see its own token handled, so that one is sent again if someone replaces it.
        if let (Effect::Poke(.., poke), Ending::Stored(_)) = (effect, ending)
            && !matches!(poke.cause, Cause::Attempt | Cause::Retry)
        {
            self.woken.insert(poke.cause, effect.fingerprint());
        }
    }

    pub fn has_failed(&self) -> bool {
        self.last.is_some_and(|(_, ending)| ending == Ending::Failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bridge::flux::effect::Sighting,
        model::{Id, Key, Kind, flux::Poke},
    };

    fn poke(cause: Cause, version: u128) -> Effect {
        let poke = Poke { cause, token: cause.word().into(), resets: false, may_be_needless: cause == Cause::Cycle };
        Effect::Poke(Id::new(Kind::Kustomization, Key::new("n", "a")), Sighting { uid: "u".into(), version }, poke)
    }

    #[test]
    fn a_write_is_repeated_at_once_only_if_it_met_a_newer_version() {
        for (ending, version, before_pause, after_pause) in [
            (Ending::Outdated(Some(1)), 2, Timing::Now, Timing::Now),
            (Ending::Outdated(Some(1)), 1, Timing::AfterPause, Timing::Now),
            (Ending::Failed, 2, Timing::AfterPause, Timing::Now),
            (Ending::Stored(Some(2)), 3, Timing::AfterPause, Timing::Now),
            (Ending::Stored(Some(2)), 2, Timing::Never, Timing::Never),
            (Ending::Stored(Some(2)), 1, Timing::Never, Timing::Never),
        ] {
            let (mut repeats, again) = (Repeats::default(), poke(Cause::Retry, version));
            repeats.record(&poke(Cause::Retry, 1), ending);
            let timings = [false, true].map(|is_retry| repeats.timing(&again, is_retry, Instant::now()));
            assert_eq!(timings, [before_pause, after_pause]);
        }
    }

    #[test]
    fn a_wake_up_gives_flux_a_moment_and_is_sent_once_whatever_comes_between() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        assert_eq!(repeats.timing(&poke(Cause::Cycle, 1), false, now), Timing::At(now + GRACE));
        assert_eq!(repeats.timing(&poke(Cause::Cycle, 2), false, now + GRACE), Timing::Now);
        repeats.record(&poke(Cause::Cycle, 2), Ending::Stored(Some(3)));
        repeats.record(&poke(Cause::Retry, 3), Ending::Stored(Some(4)));
        assert_eq!(repeats.timing(&poke(Cause::Cycle, 5), true, now + GRACE), Timing::Never);
    }
}
