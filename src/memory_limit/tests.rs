use std::pin::pin;

use futures_util::FutureExt;

use super::*;

const MIB: usize = 1 << 20;

/// Its pool is 100 MiB.
fn limit() -> Arc<MemoryLimit> {
    let mut settings = Settings::default();
    settings.set("limits.memory-bytes", 400 * MIB).unwrap();
    MemoryLimit::new(settings.into())
}

fn admitted(limit: &Arc<MemoryLimit>, caller: &str, bytes: usize) -> Option<Arc<Share>> {
    Some(limit.share("flow", caller)).filter(|share| share.try_admit(bytes))
}

#[test]
fn a_caller_gets_no_more_than_it_leaves_free() {
    let limit = limit();
    let fill = |caller| Vec::from_iter(std::iter::from_fn(|| admitted(&limit, caller, 5 * MIB)));
    let held = ["ada", "bob"].map(fill);
    assert_eq!((held[0].len(), held[1].len()), (10, 5));
    assert!(admitted(&limit, "ada", UNCOUNTED_BYTES).is_some());
    drop(held);
    let pool = limit.pool.lock();
    assert!(pool.bytes == 0 && pool.tenants.is_empty());
}

#[tokio::test]
async fn runs_are_admitted_in_order() {
    let limit = limit();
    let first = admitted(&limit, "", 40 * MIB);
    let second = limit.share("flow", "");
    let mut waiting = pin!(second.admit(40 * MIB));
    assert_eq!((&mut waiting).now_or_never(), None);
    assert!(admitted(&limit, "", MIB).is_none());
    drop(first);
    waiting.await;
    assert_eq!(second.bytes(), 40 * MIB);
}

#[tokio::test]
async fn one_run_at_a_time_goes_past_the_pool_and_none_past_the_limit() {
    let limit = limit();
    let [first, second] = [(); 2].map(|()| admitted(&limit, "", 20 * MIB).unwrap());
    first.grow(380 * MIB).await.unwrap();
    assert_eq!(first.hold(1), Err(OverLimit::Memory(400 * MIB)));
    assert!(admitted(&limit, "other", 300 * MIB).is_none());
    let mut waiting = pin!(second.grow(300 * MIB));
    assert_eq!((&mut waiting).now_or_never(), None);
    drop(first);
    waiting.await.unwrap();
}

#[test]
fn a_full_pool_holds_up_its_tenants_but_for_one_run() {
    let limit = limit();
    let shares = [(); 3].map(|()| limit.share("flow", "ada"));
    shares.iter().for_each(|share| share.hold(60 * MIB).unwrap());
    assert_eq!(shares.each_ref().map(|share| share.may_go_on()), [true, false, false]);
    assert!(!limit.share("flow", "ada").may_go_on());
    assert!(limit.share("flow", "bob").may_go_on());
}
