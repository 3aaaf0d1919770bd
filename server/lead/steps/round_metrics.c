#include "server/lead/steps/round_metrics.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "job/validation_scores.h"
#include "server/lead/actions.h"
#include "server/lead/member_table.h"
#include "server/lead/queries.h"
#include "server/lead/steps/divergence.h"
#include "server/lead/steps/job_end.h"
#include "server/lead/steps/plateau.h"

yk_figures *yk_round_metrics_figures(yk_lead *lead, job_round round) {
    return &lead->step_figures[round.number % YK_COUNT(lead->step_figures)];
}

/* In `local` mode each worker takes its own steps. */
bool yk_round_metrics_check_hyperparameters(yk_lead *lead) {
    const member *first = NULL;
    uint64_t digest = 0;
    EACH_OF(WORKER, m, lead) {
        const assigned_range *s = assigned_range_of(m, lead->front);
        if (s->range.count == 0 || lead->job->sync.mode == YK_LOCAL) continue;
        if (first == NULL) digest = s->report.hyperparameter_digest;
        if (first == NULL) first = m;
        if (s->report.hyperparameter_digest == digest) continue;
        yk_error why;
        yk_error_set(&why,
                     "give every worker the same optimizer and scheduler, and change them alike",
                     "%s and %s have different learning rates, or other hyperparameters, at step "
                     "%" PRIu64,
                     first->name, m->name, lead->front.steps.last);
        yk_job_end_decide(lead, YK_BAD_INPUT, &why);
        return false;
    }
    return true;
}

yk_record yk_round_metrics_tally(yk_lead *lead) {
    const job_round round = lead->front;
    const yk_batch batch = yk_batching_batch(&lead->batching, round.steps.last);
    yk_record record = {.kind = round.kind,
                        .step = round.steps.last,
                        .steps = 1 + round.steps.earlier,
                        .epoch = batch.epoch,
                        .workers = lead->recorded};
    double weight = 0;
    record.lr = yk_batching_optimizer(&lead->batching, lead->job, NULL, round.steps.last).lr;
    if (round.kind == YK_TASK_TRAIN) record.figures = yk_round_metrics_figures(lead, round);
    EACH_MEMBER(m, lead) {
        const assigned_range *s = assigned_range_of(m, round);
        if (s->range.count == 0) continue;
        const uint64_t samples =
            yk_lead_samples_in(lead, round, s->range).count - (uint64_t)s->report.missing_samples;
        if (s->report.hyperparameter_digest != 0) record.lr = s->report.lr;
        lead->recorded[record.worker_count++] = (yk_worker_share){m->name, .samples = samples};
        record.samples += samples;
        record.loss += s->report.totals.loss;
        record.accuracy += s->report.totals.correct;
        weight += s->report.weight;
    }
    if (weight > 0) {
        record.loss /= weight;
        record.accuracy /= weight;
    }
    return record;
}

/* Updates `best`, and returns whether `value` is the new best. Scores are compared as floats, so
 * that the order of the workers' sums has no effect. Early stopping counts only in the last stage,
 * since earlier stages are expected to level off. */
static bool update_best(yk_lead *lead, const yk_score_goal *goal, double value,
                        yk_best_score *best) {
    const double gain = yk_score_goal_maximizes(goal) ? value : -value;
    const float score = fabs(gain) <= FLT_MAX ? (float)gain : -FLT_MAX;
    const bool is_better = !best->exists || score > best->score;
    const size_t stage = yk_batching_stage(&lead->batching, lead->front.steps.last);
    const int64_t since = stage + 1 == yk_job_stage_count(lead->job) ? best->since + 1 : 0;
    if (is_better) *best = (yk_best_score){true, score, .step = lead->front.steps.last};
    else best->since = since;
    return is_better;
}

/* Returns NULL if the goal is not set, or if its score is missing. The job file's reader changes
 * the case of a standard name, so such a name also matches a score in another case. */
static const yk_figure *score_for(const yk_score_goal *goal, const yk_figures *scores) {
    const yk_figure *found = yk_figures_find(scores, goal->name);
    for (size_t i = 0; found == NULL && yk_score_is_standard(goal->name) && i < scores->count; i++)
        if (yk_same_name(scores->at[i].name, goal->name)) found = &scores->at[i];
    return found;
}

/* Ends the job, because further training would overwrite the weights that it was asked to keep, or
 * go on after it was asked to stop. */
static void end_for_missing_score(yk_lead *lead, const char *key, const yk_score_goal *goal,
                                  const yk_figures *scores) {
    yk_error why;
    yk_error_set(&why, "",
                 "`%s` goes by \"%s\", and the first validation after step %" PRIu64 " has only",
                 key, goal->name, lead->front.steps.last);
    for (size_t i = 0; i < scores->count; i++)
        YK_APPEND(why.cause, "%s \"%s\"", i > 0 ? "," : "", scores->at[i].name);
    yk_error_set_remedy(
        &why, "give the score that name in job.evaluate(), or change `%s`, and go on with --resume",
        key);
    yk_job_end_decide(lead, YK_BAD_INPUT, &why);
}

/* Applies the validation that counts. Returns whether its weights are the new best by
 * `checkpoint.best`. */
static bool apply_scores(yk_lead *lead, const yk_figures *scores) {
    const yk_score_goal *keeps = &lead->job->checkpoint.best,
                        *stops = &lead->job->early_stop.metric;
    const yk_figure *kept = score_for(keeps, scores), *watched = score_for(stops, scores);
    const yk_figure *loss = yk_figures_find(scores, YK_LOSS);
    yk_training_progress *p = &lead->position;
    if (loss != NULL) yk_divergence_check_validation(lead, yk_figure_mean(loss));
    const bool is_best = kept != NULL && update_best(lead, keeps, yk_figure_mean(kept), &p->best);
    if (watched != NULL) update_best(lead, stops, yk_figure_mean(watched), &p->early_stop_best);
    const yk_score_goal *paces = yk_plateau_goal(lead);
    const yk_figure *followed = paces != NULL ? score_for(paces, scores) : NULL;
    if (followed != NULL) yk_plateau_record(lead, yk_figure_mean(followed));
    if (paces != NULL && followed == NULL)
        end_for_missing_score(lead, "schedule.metric", paces, scores);
    else if (kept == NULL && yk_score_goal_is_set(keeps))
        end_for_missing_score(lead, "checkpoint.best", keeps, scores);
    else if (watched == NULL && yk_score_goal_is_set(stops))
        end_for_missing_score(lead, "early_stop.metric", stops, scores);
    return is_best;
}

bool yk_round_metrics_validation(yk_lead *lead) {
    const yk_record record = yk_round_metrics_tally(lead);
    const yk_figures scores = {
        .count = 2, .at = {{YK_LOSS, record.loss, 1}, {YK_ACCURACY, record.accuracy, 1}}};
    const bool is_best = apply_scores(lead, &scores);
    yk_lead_record(lead, &record);
    return is_best;
}

/* A script may validate only in some epochs, so an interlude with no scores is not an error. */
static void warn_if_never_scored(yk_lead *lead) {
    const yk_score_goal *goal = &lead->job->checkpoint.best;
    if (!yk_score_goal_is_set(goal)) goal = &lead->job->early_stop.metric;
    if (!yk_score_goal_is_set(goal) && yk_plateau_goal(lead) != NULL) goal = yk_plateau_goal(lead);
    const yk_training_progress *p = &lead->position;
    const bool has_scored = p->best.exists || p->early_stop_best.exists || p->plateau.best.exists;
    const uint64_t interval = lead->batching.interval;
    if (interval > 0 && lead->front.steps.last < lead->batching.steps) return;
    if (!yk_score_goal_is_set(goal) || has_scored || lead->has_logged_missing_score) return;
    yk_lead_note(lead,
                 "warning: `checkpoint.best`, `early_stop` or `schedule` goes by \"%s\", and no "
                 "validation has "
                 "reported scores by step %" PRIu64,
                 goal->name, lead->front.steps.last);
    lead->has_logged_missing_score = true;
}

/* A script does not ask again for scores that an earlier lead gave it. Its next validation may be
 * of other data, and must not count in place of the one that this lead lacks. */
static bool lacks_earlier_validation(yk_lead *lead, const yk_figures *scores) {
    const yk_figures *earlier = lead->interlude.known;
    while (earlier->of.ordinal > 0 && earlier < scores) earlier++;
    if (earlier == scores) return false;
    yk_lead_note(lead,
                 "warning: validation %td after step %" PRIu64 " was not made under this lead, so "
                 "that step does not count for `checkpoint.best`, `early_stop` or `schedule`",
                 1 + (earlier - lead->interlude.known), lead->front.steps.last);
    return true;
}

bool yk_round_metrics_interlude(yk_lead *lead) {
    const uint64_t step = lead->front.steps.last;
    yk_record record = {YK_TASK_VALIDATE, .step = step, .steps = 1,
                        .epoch = yk_batching_batch(&lead->batching, step).epoch};
    const yk_figures *first_scored = NULL;
    for (size_t i = 0; i < YK_MAX_VALIDATIONS; i++) {
        record.scores = &lead->interlude.known[i];
        record.samples = record.scores->of.samples;
        if (record.scores->count == 0) continue; /* It is a prediction, or was not requested. */
        yk_lead_record(lead, &record);
        if (first_scored == NULL) first_scored = record.scores;
    }
    if (first_scored != NULL)
        return !lacks_earlier_validation(lead, first_scored) && apply_scores(lead, first_scored);
    warn_if_never_scored(lead);
    return false;
}
