//! How much memory a pod with no limit may hold. There is no I/O here, and all figures are in bytes.

const MIB: u64 = 1 << 20;
/// One pod always leaves the others a quarter of what they do not use, or this much.
const LARGEST_MARGIN: u64 = 512 * MIB;
/// A container cannot even start with less.
const LOWEST: u64 = 16 * MIB;
/// Ceilings move in steps, so that an idle node writes none.
const STEP: u64 = 4 * MIB;

#[derive(Clone, Copy)]
pub struct Memory {
    /// What the kernel cannot take back by dropping cached files.
    pub held: u64,
    pub limit: u64,
}

/// `share` is of all pods together.
pub fn ceiling(share: Memory, pod: Memory, request: u64) -> u64 {
    let free = share.limit.saturating_sub(share.held);
    let left_by_others = free + pod.held;
    let fair = left_by_others - (left_by_others / 4).min(LARGEST_MARGIN);
    // A pod that was large before another one grew has done no wrong, and keeps room to breathe.
    let kept = pod.limit.min(pod.held + free / 3);
    fair.max(kept)
        .max(request)
        .max(LOWEST)
        .next_multiple_of(STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_may_take_most_of_what_the_others_leave() {
        // In MiB: the share and what all pods hold; then this pod's holding, present limit and request.
        for (case, [share, all, held, limit, request], expected) in [
            ("alone", [800, 0, 0, 1 << 40, 0], 600),
            ("on a large machine", [8000, 0, 0, 1 << 40, 0], 7488),
            ("beside others", [800, 400, 0, 1 << 40, 0], 300),
            (
                "at its ceiling, which does not creep up",
                [800, 700, 300, 300, 0],
                300,
            ),
            ("large before another grew", [800, 680, 480, 600, 0], 520),
            ("after the others have gone", [800, 300, 300, 300, 0], 600),
            ("with a request", [800, 400, 0, 1 << 40, 700], 700),
            ("with nothing left", [800, 810, 0, 1 << 40, 0], 16),
        ] {
            let memory = |held: u64, limit: u64| Memory {
                held: held * MIB,
                limit: limit * MIB,
            };
            let found = ceiling(memory(all, share), memory(held, limit), request * MIB);
            assert_eq!(found / MIB, expected, "{case}");
        }
    }
}
