/* A view's thread, which keeps its layout the daemon's. Any thread may call these. */
#ifndef HOTROW_CLIENT_ATTACH_FOLLOW_H
#define HOTROW_CLIENT_ATTACH_FOLLOW_H

#include "clients/c/attach/view.h"

/* Attaches through the caller's client, which gets the message of a failure, and starts the thread.
 * Stop it even if this fails. */
enum hotrow_code view_follow(struct hotrow_view *view, struct hotrow_client *client);
void view_unfollow(struct hotrow_view *view);

/* For a view that was found not to be attached: has the thread try at once, and waits a while for
 * that. Gives what to report if the view is still not attached. */
void view_hurry(struct hotrow_view *view, struct failure_note *loss);

#endif
