use crate::store::backend::*;

pub(super) async fn charges_add_up_and_outlast_a_new_limit(store: &dyn Backend) {
    let balance = async |name, cost, max_cost| {
        let Balance { max_cost, spent } = store.charge(name, cost, max_cost).await.unwrap();
        (max_cost, spent)
    };
    assert_eq!(balance("a", 0.0, None).await, (0.0, 0.0));
    assert_eq!(balance("a", 0.0, Some(f64::MAX)).await, (f64::MAX, 0.0));
    drop(store.charge("a", 0.3, None));
    assert_eq!(balance("a", -0.1, None).await, (f64::MAX, 0.3 - 0.1));
    assert_eq!(balance("a", 0.0, Some(2.5)).await, (2.5, 0.3 - 0.1));
    assert_eq!(balance("b", 1e-9, None).await, (0.0, 1e-9));
}
