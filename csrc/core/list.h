/* An intrusive doubly linked list. A zeroed tl_list is empty. */
#ifndef TL_CORE_LIST_H
#define TL_CORE_LIST_H

#include <stddef.h>

typedef struct tl_link {
    struct tl_link *previous, *next;
} tl_link;

typedef struct {
    tl_link *first, *last;
} tl_list;

/* The `Type` whose `member` is the link. */
#define TL_LINKED(link, Type, member) ((Type *)((char *)(link) - offsetof(Type, member)))

static inline void tl_list_push(tl_list *list, tl_link *link) {
    *link = (tl_link){NULL, list->first};
    *(list->first ? &list->first->previous : &list->last) = link;
    list->first = link;
}

static inline void tl_list_remove(tl_list *list, const tl_link *link) {
    *(link->previous ? &link->previous->next : &list->first) = link->next;
    *(link->next ? &link->next->previous : &list->last) = link->previous;
}

#endif
