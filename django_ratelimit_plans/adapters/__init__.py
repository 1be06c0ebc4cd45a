"""Everything that inspects or patches a view of Django, DRF or Ninja. Start at decision_point.py.

tests/adapters/test_private_names.py fails if an undocumented name that we rely on moves, here or elsewhere.

These are all of the app's patches. Each is applied only if the part that needs it is in use.

- The middleware patches Django's BaseHandler.get_response and its async twin, so that refunds and bans go
  by the status that the client gets, after every middleware.
- The middleware, or a decorator around a DRF view, patches check_throttles of a view class that may not run
  PlanThrottle, so that its limits are decided after authentication.
- PlanThrottle, or a decorator on a DRF view, patches three methods of the view object of that one request,
  so that the response gets its headers and refunds.
- The middleware patches the checks of each Ninja operation, and the API's handler for LimitExceeded, for
  the same reasons.
- The login backend patches `backend` on the user model, and UserManager.with_perm, so that login() and
  with_perm() need no `backend=`.
- The admin patches get_app_list of the admin site, so that the index has our starting pages, in order.
- Under uvicorn, its handler for SIGTERM is patched, so that usage is written before the worker ends.
- A test run patches TestCase.run, setUpClass, Django's _pre_setup and the live test server's get_app, so
  that each test starts with fresh counters, and a request is finished before its response arrives.
"""
