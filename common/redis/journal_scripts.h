/* The Lua that Redis runs for the commands of journal.h. Each script says what arguments it takes.
 */
#ifndef HOTROW_REDIS_JOURNAL_SCRIPTS_H
#define HOTROW_REDIS_JOURNAL_SCRIPTS_H

extern const char journal_begin_script[];
extern const char journal_poll_script[];
extern const char journal_positions_script[];
extern const char journal_loss_script[];
extern const char journal_accept_script[];
extern const char journal_survey_script[];
extern const char journal_append_script[];
extern const char journal_finish_script[];
extern const char journal_claim_script[];

#endif
