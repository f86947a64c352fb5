"""The formats in which agents keep their histories. `docs/search.md` says what is kept."""

from shiftboss_chat.histories.formats.claude import ClaudeFormat
from shiftboss_chat.histories.formats.codex import CodexFormat
from shiftboss_chat.histories.formats.gemini import GeminiDocumentFormat, GeminiLogFormat
from shiftboss_chat.histories.formats.opencode import (
    OpenCodeDatabaseFormat,
    OpenCodeExportFormat,
    OpenCodeFilesFormat,
)
from shiftboss_chat.histories.readers import DatabaseFormat, DocumentFormat, LogFormat

LOG_FORMATS: tuple[LogFormat, ...] = (ClaudeFormat(), CodexFormat(), GeminiLogFormat())
DOCUMENT_FORMATS: tuple[DocumentFormat, ...] = (
    GeminiDocumentFormat(),
    OpenCodeExportFormat(),
    OpenCodeFilesFormat(),
)
DATABASE_FORMATS: tuple[DatabaseFormat, ...] = (OpenCodeDatabaseFormat(),)
