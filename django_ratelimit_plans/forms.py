"""The CAPTCHA hook for login forms."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.utils.translation import gettext

from .conf import conf
from .limiter.state import RequestState, state_of
from .login.accounts import request_of_login
from .login.attempt import Attempt

if TYPE_CHECKING:
    _Form = forms.Form
else:
    _Form = object


class ChallengeMixin(_Form):
    """Adds a CAPTCHA to a login form once a login rule asks for one.

    List it before a form class that has `self.request`, and define `challenge_field()`.
    """

    challenge_field_name = "captcha"
    username_field_name = "username"  # allauth's form calls it "login"
    request: Any
    _errors: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._add_challenge_if_needed()

    def challenge_field(self) -> forms.Field:
        """Any CAPTCHA field."""
        raise NotImplementedError("Define challenge_field() to return your CAPTCHA field.")

    def clean(self) -> dict[str, Any] | None:
        challenged = self.challenge_field_name in self.fields
        if challenged and self.challenge_field_name not in self.cleaned_data:
            return self.cleaned_data  # the CAPTCHA is unsolved, so the password is not checked
        request = request_of_login(self.request)
        state = RequestState() if request is None else state_of(request)
        state.challenge_solved = challenged
        try:
            return super().clean()
        finally:
            state.challenge_solved = False

    def full_clean(self) -> None:
        super().full_clean()
        if self.errors:  # this failure may have used up the rate, so that the next try needs a CAPTCHA
            self._add_challenge_if_needed()

    def _add_challenge_if_needed(self) -> None:
        if self.challenge_field_name in self.fields or not conf().enabled:
            return
        typed = str(self.data.get(self.add_prefix(self.username_field_name)) or "").strip()
        # A CAPTCHA that was shown is checked, even if it turns out that this name could have skipped it.
        if Attempt(self.request, (typed,) if typed else ()).needs_challenge() or self._was_shown():
            field = self.fields[self.challenge_field_name] = self.challenge_field()
            reason = gettext("There have been too many failed logins, so please also solve this.")
            field.error_messages = {**field.error_messages, "required": reason}
            if not self.is_bound or self._errors is not None:  # otherwise the error says it
                field.help_text = field.help_text or reason

    def _was_shown(self) -> bool:
        if not self.is_bound:
            return False
        name = self.add_prefix(self.challenge_field_name)
        if any(key == name or key.startswith(f"{name}_") for key in self.data):
            return True
        # Some widgets, such as reCAPTCHA's, send their answer under a name of their own.
        answer = self.challenge_field().widget.value_from_datadict(self.data, self.files, name)
        return isinstance(answer, str)
