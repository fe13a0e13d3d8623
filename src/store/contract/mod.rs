//! What every store must do, as tests. A store joins with one `suite!` line, and if processes can
//! share it, with a [`Site`] and a `shared_suite!` line.

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(super) mod blobs;
mod calls;
mod conversations;
mod entries;
mod listing;
mod questions;
mod runs;
pub(super) mod samples;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sharing;

use super::Store;

/// One empty store, for as long as a test lasts.
pub(super) trait Site: Default {
    /// A handle of its own, as another process would have.
    fn open(&self) -> Store;
}

#[derive(Default)]
struct Memory;

impl Site for Memory {
    fn open(&self) -> Store {
        Store::memory()
    }
}

macro_rules! suite {
    ($store:ident, $site:ty, needs_server: $needs_server:tt) => {
        suite!($store, $site, $needs_server:
            conversations::appends_land_in_order_and_are_trimmed,
            conversations::erasing_spares_other_conversations,
            conversations::ttl_counts_from_the_last_use,
            conversations::the_least_recently_used_leave_first,
            conversations::a_change_commits_with_its_step_or_not_at_all,
            conversations::a_turn_that_began_before_a_delete_is_not_added,
            conversations::turns_stay_for_as_long_as_a_run_that_read_them,
            conversations::forgetting_erases_the_text_of_ended_runs_and_names_the_others,
            conversations::a_conversation_is_handed_over_with_its_runs,
            calls::a_call_is_told_of_the_open_and_the_equal_calls_of_its_conversation,
            calls::pending_turns_stay_until_they_are_replaced,
            calls::a_once_key_outlasts_its_run_and_its_conversation,
            entries::a_swap_is_made_whole_and_only_on_the_expected_values,
            entries::entries_are_listed_by_prefix_or_by_due_time,
            entries::entries_are_added_with_the_change_that_causes_them,
            entries::a_run_is_added_with_its_swaps_or_not_at_all,
            listing::runs_are_found_by_workflow_session_caller_time_and_id,
            listing::a_search_reads_what_was_said_until_it_is_forgotten,
            listing::large_parts_are_left_out_on_request,
            listing::a_page_is_bounded_in_rows_and_in_bytes,
            listing::questions_are_listed_in_pages,
            questions::a_question_is_opened_once_and_closed_once,
            questions::open_questions_are_listed_oldest_first_until_their_deadlines,
            questions::a_run_keeps_its_closed_questions,
            questions::a_parked_run_wakes_on_an_answer_or_a_deadline,
            questions::parking_on_a_closed_question_leaves_the_run_ready,
            questions::a_parked_run_that_can_go_on_shows_as_running,
            questions::cancelling_withdraws_questions_and_wakes_the_run,
            runs::a_run_is_claimed_with_all_that_it_started_with,
            runs::a_footprint_is_of_a_run_that_a_claim_would_load,
            runs::checking_for_writes_changes_nothing,
            runs::a_step_replaces_its_namesake_in_place,
            runs::only_the_owner_may_change_a_run,
            runs::a_paused_run_says_why_until_it_is_claimed,
            runs::a_finished_run_keeps_its_report,
            runs::an_idempotency_key_admits_one_run,
            runs::a_run_that_has_ended_is_found_by_its_key_until_it_is_erased,
            runs::a_run_that_is_parked_until_a_time_wakes_then,
            runs::a_queue_goes_in_order_of_arrival,
            runs::a_queued_run_is_told_what_holds_it_up,
            runs::cancelling_a_queued_run_spares_the_rest,
            runs::a_cancelled_run_records_outcomes_but_starts_nothing,
            runs::runs_are_filtered_and_listed_newest_first,
            runs::claimable_keeps_to_its_group_and_limit,
            runs::a_run_is_kept_for_its_own_retention,
            runs::pruning_takes_old_runs_and_all_that_is_theirs,
            runs::pruning_goes_in_batches
        );
    };
    ($store:ident, $site:ty, $needs_server:tt: $($topic:ident::$test:ident),*) => {
        mod $store {
            use super::*;
            $(#[tokio::test]
            #[cfg_attr($needs_server, ignore = "needs CALLBOARD_TEST_POSTGRES")]
            async fn $test() {
                let site = <$site>::default();
                $topic::$test(site.open().backend()).await;
            })*
        }
    };
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
macro_rules! shared_suite {
    ($store:ident, $site:ty, needs_server: $needs_server:tt) => {
        shared_suite!($store, $site, $needs_server:
            a_live_owner_fences_others_out,
            a_dead_owners_runs_are_claimable,
            dropping_a_handle_flushes_its_writes,
            a_question_outside_any_run_goes_with_its_asker,
            one_of_two_racing_claims_wins,
            one_of_two_racing_answers_wins,
            racing_creates_share_one_queue_and_one_key,
            one_of_two_racing_swaps_wins,
            racing_appends_all_land,
            one_of_two_racing_calls_sees_the_other,
            signals_reach_the_owner_alone
        );
    };
    ($store:ident, $site:ty, $needs_server:tt: $($test:ident),*) => {
        mod $store {
            use super::*;
            $(#[tokio::test]
            #[cfg_attr($needs_server, ignore = "needs CALLBOARD_TEST_POSTGRES")]
            async fn $test() {
                sharing::$test(&<$site>::default()).await;
            })*
        }
    };
}

suite!(memory, Memory, needs_server: false);
#[cfg(feature = "sqlite")]
suite!(sqlite, crate::store::sqlite::tests::Folder, needs_server: false);
#[cfg(feature = "sqlite")]
shared_suite!(shared_sqlite, crate::store::sqlite::tests::Folder, needs_server: false);
#[cfg(feature = "postgres")]
suite!(postgres, crate::store::postgres::tests::Database, needs_server: true);
#[cfg(feature = "postgres")]
shared_suite!(shared_postgres, crate::store::postgres::tests::Database, needs_server: true);
